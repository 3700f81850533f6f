// The tokenizer of an uncased BERT: it normalises the text, splits it into words, and spells each
// word with the longest pieces of the vocabulary.

const SPECIAL_TOKEN = /(\[(?:PAD|UNK|CLS|SEP|MASK)\])/;
const CONTROL = /(?![\t\n\r])[\p{Cc}\p{Cf}\p{Co}\ufffd]/gu;
// Chinese is written without spaces, so each of its characters counts as a word.
const IDEOGRAPH =
  /[\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\u{20000}-\u{2a6df}\u{2a700}-\u{2b81f}\u{2b920}-\u{2ceaf}\u{2f800}-\u{2fa1f}]/gu;
// BERT takes all of ASCII's symbols for punctuation, such as $ and +.
const PUNCTUATION = /[\p{P}!-/:-@[-`{-~]/gu;
const LONGEST_WORD = 100;

/** @param {string} text */
function wordsOf(text) {
  const plain = text
    .replace(CONTROL, "")
    .replace(IDEOGRAPH, " $& ")
    .normalize("NFD")
    .replace(/\p{Mn}/gu, "");
  // Each character is lowered alone, so a Greek word does not get a final sigma.
  const lower = Array.from(plain, (character) => character.toLowerCase()).join("");
  return lower.replace(PUNCTUATION, " $& ").match(/\S+/g) ?? [];
}

export class WordPiece {
  #ids;

  /** @param {string} vocabulary A piece on each line. Those that continue a word start with ##. */
  constructor(vocabulary) {
    this.#ids = new Map(vocabulary.split(/\r?\n/).map((piece, id) => [piece, id]));
  }

  /** At most `limit` ids, with [CLS] first and [SEP] last. @param {string} text @param {number} limit */
  encode(text, limit) {
    const pieces = text
      .split(SPECIAL_TOKEN)
      .flatMap((part) =>
        SPECIAL_TOKEN.test(part) ? [part] : wordsOf(part).flatMap((word) => this.#spell(word)),
      );
    return ["[CLS]", ...pieces.slice(0, limit - 2), "[SEP]"].map((piece) =>
      Number(this.#ids.get(piece)),
    );
  }

  /** @param {string} word */
  #spell(word) {
    const characters = [...word];
    if (characters.length > LONGEST_WORD) return ["[UNK]"];
    const pieces = [];
    for (let start = 0, end = 0; start < characters.length; start = end) {
      const piece = () => (start ? "##" : "") + characters.slice(start, end).join("");
      end = characters.length;
      while (end > start && !this.#ids.has(piece())) end--;
      if (end === start) return ["[UNK]"];
      pieces.push(piece());
    }
    return pieces;
  }
}
