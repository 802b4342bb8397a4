// The part of memory that reads, indexes and writes note files. It depends on the YAML parser and the search library,
// so it is loaded on first use.
export { parseFrontMatter } from './front-matter.ts';
export { NoteLibrary } from './library.ts';
export { parseNote } from './parse.ts';
