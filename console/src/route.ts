// The page that the address names, as the parts of its fragment.

import { useEffect, useState } from "preact/hooks";

export const link = (...parts: readonly string[]): string => `#/${parts.map(encodeURIComponent).join("/")}`;

function current(): string[] {
  try {
    return location.hash.slice(2).split("/").map(decodeURIComponent);
  } catch {
    return [];
  }
}

export function useRoute(): string[] {
  const [route, setRoute] = useState(current);
  useEffect(() => {
    const follow = () => setRoute(current());
    addEventListener("hashchange", follow);
    return () => removeEventListener("hashchange", follow);
  }, []);
  return route;
}

export const OPEN_SQL = "calve-open-sql";

/** Adds a statement to the editor. No address does that, so no link can put words in a user's mouth. */
export function openInEditor(sql: string): void {
  location.hash = link("sql");
  dispatchEvent(new CustomEvent(OPEN_SQL, { detail: sql }));
}
