// A statement's result as it arrives, and as a file.

import type { Cell, Column, Ending } from "../api";

/** The browser keeps no more of one result. */
export const MOST_ROWS = 2_000_000;
const MOST_CHARACTERS = 256 << 20;

export class Result {
  columns?: Column[];
  /** Absent while it runs, and if it was cut off. */
  ending?: Ending;
  /** Why there is no ending. */
  stopped?: string;
  milliseconds = 0;
  private readonly lines: string[] = [];
  private characters = 0;

  /** `number` is its statement's place in the script. */
  constructor(
    readonly sql: string,
    readonly number: number,
  ) {}

  get length(): number {
    return this.lines.length;
  }

  get isFull(): boolean {
    return this.length > MOST_ROWS || this.characters > MOST_CHARACTERS;
  }

  get isWhole(): boolean {
    return this.ending !== undefined && !this.ending.error;
  }

  add(lines: string[]): void {
    for (const line of lines) {
      this.lines.push(line);
      this.characters += line.length;
    }
  }

  rows(start: number, end: number): Cell[][] {
    return this.lines.slice(start, end).map((line) => JSON.parse(line));
  }

  /** It pauses between pieces, so that the page goes on answering. */
  async toCsv(): Promise<Blob> {
    const columns = this.columns ?? [];
    // The mark tells a spreadsheet that this is UTF-8.
    const pieces = [new Blob([`\ufeff${columns.map((column) => field(column.name, false)).join(",")}\r\n`])];
    for (let start = 0; start < this.length; start += 10_000) {
      const line = (row: Cell[]) =>
        `${row.map((cell, index) => field(cell, columns[index]?.isNumber)).join(",") || '""'}\r\n`;
      pieces.push(
        new Blob([
          this.rows(start, start + 10_000)
            .map(line)
            .join(""),
        ]),
      );
      await new Promise((resume) => setTimeout(resume));
    }
    return new Blob(pieces, { type: "text/csv" });
  }
}

/** An apostrophe keeps a spreadsheet from running text as a formula. */
function field(cell: Cell, isNumber?: boolean): string {
  if (cell === null || (isNumber && Number.isFinite(Number(cell)))) return cell ?? "";
  return `"${/^\s*[=+\-@＝＋－＠]|^[\t\r]/.test(cell) ? "'" : ""}${cell.replaceAll('"', '""')}"`;
}
