// Import scanners and resolvers. Each language is loaded on first use, because loading a parser is slow.
import type { Language } from './language.ts';
import type { Dialect } from './paths.ts';

export type LanguageName = 'javascript' | 'python' | 'go';

export function getLanguageName(dialect: Dialect): LanguageName {
  return dialect === 'python' || dialect === 'go' ? dialect : 'javascript';
}

export async function loadLanguage(name: LanguageName): Promise<Language> {
  if (name === 'python') return (await import('./python.ts')).python;
  return name === 'go' ? (await import('./go.ts')).go : (await import('./javascript.ts')).javascript;
}
