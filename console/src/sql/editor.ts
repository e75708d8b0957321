// CodeMirror, set up for Calve's SQL.

import {
  acceptCompletion,
  autocompletion,
  closeBrackets,
  closeBracketsKeymap,
  closeCompletion,
} from "@codemirror/autocomplete";
import { defaultKeymap, history, historyKeymap } from "@codemirror/commands";
import { keywordCompletionSource, SQLDialect } from "@codemirror/lang-sql";
import { bracketMatching, HighlightStyle, syntaxHighlighting } from "@codemirror/language";
import { searchKeymap } from "@codemirror/search";
import { EditorView, keymap, lineNumbers, placeholder } from "@codemirror/view";
import { tags } from "@lezer/highlight";
import type { Standing, Welcome } from "../api";
import { names } from "./completion";

/** The words of statements that hold one. */
const SECRET = /password|secret|credentials|token|:\/\/\S*[@?]/i;

const colours = HighlightStyle.define([
  { tag: [tags.keyword, tags.bool, tags.null], color: "var(--keyword)" },
  { tag: tags.string, color: "var(--good)" },
  { tag: tags.special(tags.string), color: "inherit" },
  { tag: tags.number, color: "var(--number)" },
  { tag: tags.comment, color: "var(--quiet)", fontStyle: "italic" },
]);

export function createEditor(
  parent: HTMLElement,
  { user, keywords }: Welcome,
  standing: () => Standing,
  run: (isAll: boolean) => void,
): EditorView {
  const dialect = SQLDialect.define({
    keywords: keywords.join(" ").toLowerCase(),
    slashComments: true,
    doubleDollarQuotedStrings: true,
  });
  const draft = `calve.draft.${user}`;
  const runs = (isAll: boolean) => (view: EditorView) => {
    closeCompletion(view);
    run(isAll);
    return true;
  };
  return new EditorView({
    parent,
    doc: sessionStorage.getItem(draft) ?? "",
    extensions: [
      // Tab takes a completion, and otherwise leaves the editor as it does any field.
      keymap.of([
        { key: "Mod-Enter", run: runs(false), shift: runs(true) },
        { key: "Tab", run: acceptCompletion },
      ]),
      keymap.of([...closeBracketsKeymap, ...defaultKeymap, ...historyKeymap, ...searchKeymap]),
      dialect,
      autocompletion({ override: [names(standing), keywordCompletionSource(dialect, true)], icons: false }),
      syntaxHighlighting(colours),
      [lineNumbers(), history(), closeBrackets(), bracketMatching()],
      placeholder("SELECT * FROM …"),
      EditorView.contentAttributes.of({ "aria-label": "SQL" }),
      EditorView.updateListener.of(({ docChanged, state }) => {
        if (!docChanged) return;
        // The browser has room for a few megabytes.
        const text = state.doc.length < 1_000_000 ? state.doc.toString() : "";
        sessionStorage.setItem(draft, SECRET.test(text) ? "" : text);
      }),
    ],
  });
}
