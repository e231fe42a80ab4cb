// Polls one route of the watcher every second. An answer that is late counts as no answer.

const POLL_MS = 1000, SILENT_MS = 5000, GIVE_UP_MS = 15000;
let clockOffset = 0;

// By the watcher's clock, which the browser's may differ from.
export function now() {
  return Date.now() + clockOffset;
}

export class Feed {
  // A new answer is held back until the feed `notAheadOf` has been polled again.
  constructor(onAnswer, { pollsWhileHidden = false, notAheadOf = null }) {
    Object.assign(this, { onAnswer, pollsWhileHidden, notAheadOf });
  }

  follow(name, settings = {}) {
    const url = name && `api/${name}?${new URLSearchParams(settings)}`;
    if (url === this.url) return;
    Object.assign(this, { url, data: null, version: null, error: null, at: Date.now() });
    this.poll();
  }

  poll() {
    return (this.newestPoll = this.#pollOnce());
  }

  async #pollOnce() {
    clearTimeout(this.timer);
    this.request?.abort();
    const request = (this.request = new AbortController());
    if (!this.url) return;
    const giveUp = setTimeout(() => request.abort(), GIVE_UP_MS);
    const result = await ask(this.url, this.version, request.signal);
    clearTimeout(giveUp);
    if (result.data && request === this.request && this.notAheadOf?.data) await this.notAheadOf.poll();
    if (request !== this.request) return this.newestPoll;
    Object.assign(this, result);
    if (!document.hidden || this.pollsWhileHidden) this.timer = setTimeout(() => this.poll(), POLL_MS);
    this.onAnswer();
  }

  get isSilent() {
    return Boolean(this.url) && (Boolean(this.error) || Date.now() - this.at > SILENT_MS);
  }
}

async function ask(url, version, signal) {
  try {
    const answer = await fetch(url, { signal, headers: version ? { "If-None-Match": version } : {} });
    // The header has whole seconds, so a small difference means nothing.
    const offset = Date.parse(answer.headers.get("Date")) - Date.now();
    clockOffset = Math.abs(offset) > 2000 ? offset : 0;
    if (answer.status === 304) return { error: null, at: Date.now() };
    if (answer.headers.get("Content-Type")?.includes("json")) {
      return { data: await answer.json(), version: answer.headers.get("ETag"), error: null, at: Date.now() };
    }
    return { error: { code: answer.status, text: (await answer.text()).slice(0, 200) } };
  } catch {
    return { error: {} };
  }
}
