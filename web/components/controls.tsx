import type { ComponentChildren, VNode } from 'preact';
import { type Action, useAction } from '../state/actions.ts';

const ICON_PATHS = {
  team: 'M3 3h6v6H3zM11 3h6v6h-6zM3 11h6v6H3zM11 11h6v6h-6z',
  commitments: 'M10 2.5a7.5 7.5 0 1 0 0 15 7.5 7.5 0 0 0 0-15zM6.8 10.2l2.2 2.2 4.2-4.6',
  mail: 'M2.5 4.5h15v11h-15zM3 5.5l7 5.5 7-5.5',
  voice: 'M3.5 8v4M7.8 4v12M12.2 6.5v7M16.5 8.5v3',
  memory: 'M5 2.5h10v15l-5-3.5-5 3.5z',
  message: 'M3 4h14v9.5H9l-3.5 3v-3H3z',
  sleep: 'M16.5 11.5a6.8 6.8 0 1 1-8-8 5.5 5.5 0 0 0 8 8z',
  wake: 'M6 4l10 6-10 6z',
  restart: 'M16 10a6 6 0 1 1-2-4.5l2 1.8M16.3 3.5v4h-4',
  plus: 'M10 4v12M4 10h12',
  close: 'M5 5l10 10M15 5L5 15',
  check: 'M4.5 10.5l3.5 3.5 7.5-8',
  theme: 'M10 3a7 7 0 1 0 0 14 7 7 0 0 0 0-14zM10 3v14M10 7h6M10 10h7M10 13h6',
  keyboard: 'M2 5h16v10H2zM5.5 8.5h0M8.5 8.5h0M11.5 8.5h0M14.5 8.5h0M6.5 12h7',
};

export type IconName = keyof typeof ICON_PATHS;

export function Icon({ name }: { name: IconName }): VNode {
  return (
    <svg class="icon" viewBox="0 0 20 20" aria-hidden="true">
      <path d={ICON_PATHS[name]} />
    </svg>
  );
}

interface ButtonProps {
  /** The click handler. If the handler returns a promise, the button is busy until the promise settles. */
  onPress: Action | (() => void);
  icon?: IconName;
  /** The accessible name, for a button whose text is missing or ambiguous. */
  label?: string;
  variant?: 'primary' | 'quiet' | undefined;
  children?: ComponentChildren;
}

export function Button({ onPress, icon, label, variant, children }: ButtonProps): VNode {
  const [isBusy, runAction] = useAction();
  // A busy button is not `disabled`, because that would remove the keyboard focus.
  return (
    <button
      type="button"
      class={variant}
      aria-label={label}
      title={label}
      aria-busy={isBusy}
      // The second click of a double click is ignored, because another row's button may have moved under the pointer.
      onClick={({ detail }) => detail < 2 && runAction(async () => onPress())}
    >
      {icon && <Icon name={icon} />}
      {children}
    </button>
  );
}

const THEME_KEY = 'thrum.theme';

export function applyTheme(): void {
  document.documentElement.style.colorScheme = localStorage.getItem(THEME_KEY) ?? '';
}

/**
 * Toggles the theme. Selecting the system's theme clears the stored preference, so the page follows the system again.
 */
export function ThemeSwitch(): VNode {
  const toggleTheme = (): void => {
    const systemTheme = matchMedia('(prefers-color-scheme: dark)').matches ? 'dark' : 'light';
    const nextTheme = (localStorage.getItem(THEME_KEY) ?? systemTheme) === 'dark' ? 'light' : 'dark';
    if (nextTheme === systemTheme) localStorage.removeItem(THEME_KEY);
    else localStorage.setItem(THEME_KEY, nextTheme);
    applyTheme();
  };
  return <Button icon="theme" variant="quiet" label="Switch between light and dark" onPress={toggleTheme} />;
}
