// The transcript on the page. Words are only ever set as text.

const DOUBTFUL_BELOW = 0.6;
const PARAGRAPH_PAUSE_SECONDS = 2.5;
const TURN_PAUSE_SECONDS = 1;
const SAME_WORD_SECONDS = 0.4;

export class Transcript {
  #root;
  #onSeek;
  #partial = element("span", "partial");
  #shown = new Map(); // Each word, by its element.
  #lastOf = new Map(); // The element of each channel's last word.
  #tabStop;
  #playing;

  constructor(root, onSeek) {
    this.#root = root;
    this.#onSeek = onSeek;
    root.onclick = ({ target }) => this.#shown.has(target) && this.#seek(target);
    root.onkeydown = (event) => this.#press(event);
  }

  get words() {
    return [...this.#shown.values()];
  }

  clear() {
    this.#root.replaceChildren();
    this.#shown.clear();
    this.#lastOf.clear();
    this.#tabStop = this.#playing = undefined;
    this.setPartial("");
  }

  /** Takes a delta event. Its text tells which words a space comes before, as not all do. */
  add({ delta, words }) {
    this.#keepingEndInView(() => {
      let position = 0;
      for (const word of words) {
        const start = delta.indexOf(word.word, position);
        this.#addWord(word, start !== position);
        position = start + word.word.length;
      }
      if (words.length) this.#placePartial();
    });
  }

  setPartial(text) {
    this.#keepingEndInView(() => {
      this.#partial.textContent = text && ` ${text}`;
      this.#placePartial();
    });
  }

  markPlaying(seconds) {
    this.#playing?.classList.remove("playing");
    [this.#playing] = [...this.#shown].findLast(([, word]) => word.start <= seconds) ?? [];
    this.#playing?.classList.add("playing");
  }

  /** Marks where the words differ from `others`, and returns in how many. */
  compare(others) {
    const unmatched = Map.groupBy(others, spelling);
    let changed = 0;
    for (const [span, word] of this.#shown) {
      const alike = unmatched.get(spelling(word)) ?? [];
      const at = alike.findIndex(({ start }) => Math.abs(start - word.start) <= SAME_WORD_SECONDS);
      if (at >= 0) alike.splice(at, 1);
      changed += span.classList.toggle("changed", at < 0);
    }
    const replaced = [...unmatched.values()].flat().sort((a, b) => a.start - b.start);
    const shown = [...this.#shown];
    for (const old of replaced) {
      const struck = element("del", "", old.word);
      const [next] = shown.find(([, w]) => w.channel === old.channel && w.end > old.start) ?? [];
      if (next) next.before(struck);
      else (this.#lastOf.get(old.channel)?.parentNode ?? this.#root).append(struck);
    }
    return Math.max(changed, replaced.length);
  }

  uncompare() {
    for (const struck of this.#root.querySelectorAll("del")) struck.remove();
    for (const span of this.#shown.keys()) span.classList.remove("changed");
  }

  #addWord(word, followsSpace) {
    const span = element("span", "word", word.word);
    span.role = "button";
    span.tabIndex = this.#tabStop ? -1 : 0;
    this.#tabStop ??= span;
    if (word.confidence < DOUBTFUL_BELOW) {
      span.classList.add("doubtful");
      span.title = `Confidence ${Math.round(100 * word.confidence)}%`;
    }
    const last = this.#lastOf.get(word.channel);
    const pause = word.channel === null ? PARAGRAPH_PAUSE_SECONDS : TURN_PAUSE_SECONDS;
    if (last && word.start - this.#shown.get(last).end < pause) {
      last.after(followsSpace ? " " : "", span);
    } else {
      this.#addParagraph(word).append(span);
    }
    this.#shown.set(span, word);
    this.#lastOf.set(word.channel, span);
  }

  /** In order of time, though one channel's words may come before another's earlier ones. */
  #addParagraph({ start, channel }) {
    const paragraph = element("p");
    Object.assign(paragraph.dataset, { start }, channel === null ? {} : { channel });
    const paragraphs = [...this.#root.querySelectorAll("p")];
    this.#root.insertBefore(paragraph, paragraphs.find((p) => p.dataset.start > start) ?? null);
    return paragraph;
  }

  #placePartial() {
    (this.#lastOf.get(null)?.parentNode ?? this.#root).append(this.#partial);
  }

  #keepingEndInView(change) {
    const root = this.#root;
    const wasAtEnd = root.scrollHeight - root.scrollTop - root.clientHeight < 40;
    change();
    if (wasAtEnd) root.scrollTop = root.scrollHeight;
  }

  #press(event) {
    if (!this.#shown.has(event.target)) return;
    const spans = [...this.#root.querySelectorAll(".word")];
    const at = spans.indexOf(event.target);
    const to = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: spans.length - 1 }[event.key];
    if (spans[to]) this.#focus(spans[to]);
    else if (event.key === "Enter" || event.key === " ") this.#seek(event.target);
    else return;
    event.preventDefault();
  }

  #seek(span) {
    this.#focus(span);
    this.#onSeek(this.#shown.get(span).start);
  }

  #focus(span) {
    this.#tabStop.tabIndex = -1;
    (this.#tabStop = span).tabIndex = 0;
    span.focus();
  }
}

function element(tag, className = "", textContent = "") {
  return Object.assign(document.createElement(tag), { className, textContent });
}

/** Capitals and marks do not count as a change. */
function spelling({ word, channel }) {
  return `${channel} ${word.toLowerCase().replace(/[^\p{L}\p{N}']/gu, "")}`;
}
