// An audio worklet: passes on the microphone's samples as 16-bit PCM, 50 ms at a time.

registerProcessor(
  "capture",
  class extends AudioWorkletProcessor {
    #piece = new Int16Array(Math.round(sampleRate / 20));
    #filled = 0;

    constructor() {
      super();
      this.port.onmessage = () => {
        this.#post();
        this.port.postMessage(null);
      };
    }

    process([[samples = []]]) {
      for (const sample of samples) {
        this.#piece[this.#filled++] = Math.max(-1, Math.min(1, sample)) * 32767;
        if (this.#filled === this.#piece.length) this.#post();
      }
      return true;
    }

    #post() {
      this.port.postMessage(this.#piece.slice(0, this.#filled));
      this.#filled = 0;
    }
  },
);
