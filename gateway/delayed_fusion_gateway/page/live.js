// Live captions over the Realtime WebSocket.

import { GONE, failure } from "./api.js";

const TRANSCRIPTION = "conversation.item.input_audio_transcription";

/**
 * Resolves with the last word, once the microphone has stopped. All that is said is one item,
 * which is committed at the end. `on` has `listening`, `delta` and `partial`.
 */
export function caption(api, microphone, hints, on, signal) {
  const socket = api.socket();
  const send = (type, fields) => socket.send(JSON.stringify({ type, ...fields }));
  const append = (piece) => {
    const audio = btoa(String.fromCharCode(...new Uint8Array(piece.buffer)));
    send("input_audio_buffer.append", { audio });
  };
  const input = {
    format: { type: "audio/pcm", rate: microphone.rate },
    transcription: hints,
    turn_detection: null,
  };
  const include = ["item.input_audio_transcription.partial"];

  return new Promise((resolve, reject) => {
    const handlers = {
      "session.created": () => {
        send("session.update", { session: { type: "transcription", audio: { input }, include } });
      },
      "session.updated": async () => {
        const stopped = microphone.listen(append);
        on.listening();
        await stopped;
        send("input_audio_buffer.commit");
      },
      [`${TRANSCRIPTION}.delta`]: on.delta,
      [`${TRANSCRIPTION}.partial`]: ({ text }) => on.partial(text),
      [`${TRANSCRIPTION}.completed`]: resolve,
      error: ({ error }) => {
        if (error.code === "input_audio_buffer_commit_empty") resolve();
        else reject(failure(error));
      },
    };
    socket.onmessage = ({ data }) => {
      const event = JSON.parse(data);
      handlers[event.type]?.(event);
    };
    // A browser does not tell why a handshake was refused, but a plain request meets the same.
    socket.onclose = () => api.document([], "text").then(() => reject(new Error(GONE)), reject);
    signal.onabort = () => reject(signal.reason);
  }).finally(() => {
    socket.onclose = null;
    socket.close();
  });
}
