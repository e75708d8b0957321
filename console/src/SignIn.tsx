// The form that asks for credentials.

import { useState } from "preact/hooks";
import { Problem } from "./parts";

/** `onSubmit` gets the value of an Authorization header. */
export function SignIn({ problem, onSubmit }: { problem?: string; onSubmit(credentials: string): Promise<void> }) {
  const [isBusy, setBusy] = useState(false);
  const submit = (form: HTMLFormElement) => {
    const fields = new FormData(form);
    const [user, secret] = [String(fields.get("user")).trim(), String(fields.get("secret"))];
    const basic = btoa(String.fromCharCode(...new TextEncoder().encode(`${user}:${secret}`)));
    setBusy(true);
    onSubmit(user ? `Basic ${basic}` : `Bearer ${encodeURI(secret.trim())}`).finally(() => setBusy(false));
  };
  return (
    <form
      class="sign-in"
      onSubmit={(event) => {
        event.preventDefault();
        submit(event.currentTarget);
      }}
    >
      <h1 class="brand">Calve</h1>
      <label>
        User
        <input
          name="user"
          autocomplete="username"
          ref={(input) => void (document.activeElement === document.body && input?.focus())}
        />
      </label>
      <label>
        Password or token
        <input name="secret" type="password" autocomplete="current-password" required />
      </label>
      <p class="quiet">A token needs no user.</p>
      {problem && <Problem>{problem}</Problem>}
      <button type="submit" class="primary" disabled={isBusy}>
        Sign in
      </button>
    </form>
  );
}
