// The microphone, as pieces of PCM and afterwards as a WAV file.

const REFUSALS = {
  NotAllowedError: "The microphone was denied. Allow it in the browser's settings for this page.",
  NotFoundError: "No microphone was found.",
  NotReadableError: "The microphone is in use by another program.",
};
const PIECES_A_BLOB = 200; // A browser can keep blobs on disk.

export class Microphone {
  #stream;
  #context = new AudioContext();
  #node;
  #blobs = [];
  #pieces = [];

  static async open() {
    if (!navigator.mediaDevices) {
      throw new Error("Browsers offer the microphone only to pages on HTTPS or on localhost.");
    }
    const microphone = new Microphone();
    try {
      await microphone.#connect();
    } catch (error) {
      await microphone.close();
      throw new Error(REFUSALS[error.name] ?? `The microphone failed: ${error.message}`);
    }
    return microphone;
  }

  get rate() {
    return this.#context.sampleRate;
  }

  /** Calls `onPiece` with each piece. It resolves after `stop`, or if the microphone goes. */
  listen(onPiece) {
    this.#context.createMediaStreamSource(this.#stream).connect(this.#node);
    this.#stream.getAudioTracks()[0].onended = () => this.stop();
    return new Promise((resolve) => {
      this.#node.port.onmessage = ({ data }) => {
        if (!data) {
          this.#node.port.onmessage = null;
          return resolve();
        }
        if (this.#pieces.push(data) === PIECES_A_BLOB) {
          this.#blobs.push(new Blob(this.#pieces.splice(0)));
        }
        onPiece(data);
      };
    });
  }

  stop() {
    this.#node.port.postMessage("flush");
  }

  async close() {
    for (const track of this.#stream?.getTracks() ?? []) track.stop();
    if (this.#context.state !== "closed") await this.#context.close();
  }

  wav() {
    const data = new Blob([...this.#blobs, ...this.#pieces]);
    const [monoPcm, twoBytesOf16Bits] = [0x1_0001, 0x10_0002];
    const format = Uint32Array.of(16, monoPcm, this.rate, 2 * this.rate, twoBytesOf16Bits);
    const [riffSize, dataSize] = [Uint32Array.of(36 + data.size), Uint32Array.of(data.size)];
    const parts = ["RIFF", riffSize, "WAVEfmt ", format, "data", dataSize, data];
    return new File(parts, "recording.wav", { type: "audio/wav" });
  }

  async #connect() {
    // Noise suppression is made for ears, and takes away what a recogniser needs.
    const audio = { noiseSuppression: false, echoCancellation: false, autoGainControl: false };
    this.#stream = await navigator.mediaDevices.getUserMedia({ audio });
    await this.#context.audioWorklet.addModule("capture.js");
    const mono = { channelCount: 1, channelCountMode: "explicit", numberOfOutputs: 0 };
    this.#node = new AudioWorkletNode(this.#context, "capture", mono);
    await this.#context.resume();
  }
}
