// The file that waits to be loaded. It outlasts the page, so that its table can be made in SQL meanwhile.

import { useEffect, useState } from "preact/hooks";
import { forget } from "../catalog";
import { link } from "../route";

interface Chosen {
  files: File[];
  /** Differs each time. */
  number: number;
}

const CHANGED = "calve-file-chosen";
let chosen: Chosen = { files: [], number: 0 };

export function choose(files: FileList | null | undefined): void {
  if (!files?.length) return;
  chosen = { files: [...files], number: chosen.number + 1 };
  // Whether the table exists must be known as of now.
  forget();
  dispatchEvent(new Event(CHANGED));
}

/** A file that has been sent is not offered again when the page is next opened. */
export function release(): void {
  chosen = { ...chosen, files: [] };
}

export function useChosen(): Chosen {
  const [seen, setSeen] = useState(chosen);
  useEffect(() => {
    const follow = () => setSeen(chosen);
    addEventListener(CHANGED, follow);
    return () => removeEventListener(CHANGED, follow);
  }, []);
  return seen;
}

/** A file that is dropped anywhere goes to the page that loads it, and not into the editor. */
export function takeDrops(): void {
  const take = (event: DragEvent) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    event.stopPropagation();
    if (event.type !== "drop") return;
    choose(event.dataTransfer.files);
    if (!location.hash.startsWith(link("load"))) location.hash = link("load");
  };
  addEventListener("dragover", take, true);
  addEventListener("drop", take, true);
}
