// The gateway's API. Every failure is an Error whose message can be shown as it is.

export const GONE = "The server cannot be reached. Is it still running?";

export class Api {
  key = "";

  async model() {
    return (await (await this.#fetch("v1/models")).json()).data[0];
  }

  /** Yields a delta event for each part of the file. `fields` are form fields, or lists of them. */
  async *transcribe(file, fields, signal) {
    const body = new FormData();
    for (const [name, values] of Object.entries({ ...fields, stream: true, file })) {
      for (const value of [values].flat()) body.append(name, value);
    }
    const response = await this.#fetch("v1/audio/transcriptions", { method: "POST", body, signal });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = ""; ;) {
      const { value, done } = await reader.read().catch(lost(signal));
      if (done) throw new Error(GONE);
      const messages = (rest + value).split("\n\n");
      rest = messages.pop();
      for (const message of messages) {
        const event = JSON.parse(message.slice("data: ".length));
        if (event.error) throw failure(event.error);
        if (event.type === "transcript.text.done") return;
        yield event;
      }
    }
  }

  async document(words, format) {
    const body = JSON.stringify({ words, format });
    return (await this.#fetch("v1/documents", { method: "POST", body })).blob();
  }

  socket() {
    const url = new URL("v1/realtime?intent=transcription", location.href);
    url.protocol = url.protocol.replace("http", "ws");
    const key = this.key ? [`openai-insecure-api-key.${encodeURIComponent(this.key)}`] : [];
    return new WebSocket(url, ["realtime", ...key]);
  }

  async #fetch(path, request = {}) {
    const headers = this.key ? { Authorization: `Bearer ${encodeURI(this.key)}` } : {};
    const response = await fetch(path, { ...request, headers }).catch(lost(request.signal));
    if (response.ok) return response;
    const { error } = await response.json().catch(lost(request.signal));
    throw failure(error);
  }
}

export function failure({ message, code }) {
  const sentence = `${message[0].toUpperCase()}${message.slice(1)}.`;
  return Object.assign(new Error(sentence), { code });
}

function lost(signal) {
  return () => {
    signal?.throwIfAborted();
    throw new Error(GONE);
  };
}
