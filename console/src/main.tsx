// Signs in, and shows the page that the address names.

import { render } from "preact";
import { useEffect, useState } from "preact/hooks";
import { Pipelines } from "./activity/Pipelines";
import { Queries } from "./activity/Queries";
import { Work } from "./activity/Work";
import { browsing, editing, Refusal, SIGNED_OUT, type Standing, type Welcome } from "./api";
import { forget } from "./catalog";
import { takeDrops } from "./load/chosen";
import { Load } from "./load/Load";
import { Empty, Problem } from "./parts";
import { link, useRoute } from "./route";
import { SignIn } from "./SignIn";
import { Worksheet } from "./sql/Worksheet";
import { Tree } from "./Tree";
import { Table } from "./table/Table";
import { learnKeywords, messageOf } from "./text";
import "./style.css";

const PAGES = [
  ["sql", "SQL"],
  ["load", "Load a file"],
  ["queries", "Queries"],
  ["work", "Workers and jobs"],
  ["pipelines", "Pipelines"],
] as const;
const THEME = "calve.theme";

function App() {
  const [state, setState] = useState<{ welcome?: Welcome; needsSignIn?: boolean; problem?: string }>({});
  const open = async (credentials?: string) => {
    try {
      const welcome = await editing.open(credentials);
      await browsing.open(credentials);
      learnKeywords(welcome.keywords);
      forget();
      setState({ welcome });
    } catch (error) {
      const isRefused = error instanceof Refusal && error.status === 401;
      const problem = isRefused && !credentials ? undefined : messageOf(error);
      setState({ needsSignIn: isRefused || credentials !== undefined, problem });
    }
  };
  useEffect(() => {
    addEventListener(SIGNED_OUT, (event) => setState({ needsSignIn: true, problem: (event as CustomEvent).detail }));
    // An open server refuses an old token, and then takes the call without one.
    Promise.allSettled([editing.open(), browsing.open()]).then(() => open());
  }, []);
  const signOut = async () => {
    await Promise.allSettled([editing.close(), browsing.close()]);
    sessionStorage.clear();
    location.reload();
  };
  if (state.welcome) return <Console welcome={state.welcome} signOut={signOut} />;
  if (state.needsSignIn) return <SignIn problem={state.problem} onSubmit={open} />;
  return state.problem ? <Problem retry={() => open()}>{state.problem}</Problem> : null;
}

function Console({ welcome, signOut }: { welcome: Welcome; signOut(): void }) {
  const [named, ...rest] = useRoute();
  const [standing, setStanding] = useState<Standing>(welcome);
  const page = named || "sql";
  const [database, schema, table, tab] = rest;
  const path = page === "table" && database && schema && table ? ([database, schema, table] as const) : undefined;
  const title = path?.[2] ?? PAGES.find(([name]) => name === page)?.[1];
  useEffect(() => {
    document.title = title ? `${title} · Calve` : "Calve";
  }, [title]);
  return (
    <div class="console">
      <header>
        <button type="button" class="skip" onClick={() => document.querySelector("main")?.focus()}>
          Skip to the page
        </button>
        <span class="brand" title={`Version ${welcome.version}`}>
          Calve
        </span>
        <nav aria-label="Pages">
          {PAGES.map(([name, text]) => (
            <a key={name} href={link(name)} aria-current={name === page ? "page" : undefined}>
              {text}
            </a>
          ))}
        </nav>
        <button type="button" onClick={switchTheme} aria-label="Switch between light and dark" title="Light or dark">
          ◐
        </button>
        <span class="quiet">{welcome.user}</span>
        {!welcome.isOpen && (
          <button type="button" onClick={signOut}>
            Sign out
          </button>
        )}
      </header>
      <Tree here={path ?? [standing.database, standing.schema]} />
      <main tabIndex={-1}>
        {/* It stays, so that a statement goes on while other pages are looked at. */}
        <Worksheet welcome={welcome} isShown={page === "sql"} onMove={setStanding} />
        {path && <Table key={link(...path)} path={path} tab={tab} server={welcome} />}
        {page === "load" && (
          <Load key={link(...rest)} place={[database ?? standing.database, schema ?? standing.schema, table]} />
        )}
        {page === "queries" && <Queries id={rest[0]} />}
        {page === "work" && <Work />}
        {page === "pipelines" && <Pipelines database={database ?? standing.database} />}
        {!title && <Empty>There is no such page.</Empty>}
      </main>
    </div>
  );
}

function switchTheme(): void {
  const root = document.documentElement;
  const isDark = root.dataset.theme
    ? root.dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem(THEME, root.dataset.theme);
}

document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
takeDrops();
render(<App />, document.body);
