// `.thrum/voice.md`, in which the user states how agents should write to them, and the briefing sections that cite it.
import { existsSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import type { Agent } from '../agents/index.ts';
import type { BriefingSection } from '../briefing/index.ts';
import {
  getWorkspaceBackupPath,
  type RepositoryLocations,
  WORKSPACE_DIRECTORY_NAME,
  writeVerifiedFile,
} from '../snapshots/index.ts';
import { ignoreMissingFile } from '../util/errors.ts';
import { ensurePrivateDirectory, getFileFingerprint } from '../util/files.ts';
import { getPackagePath } from '../util/installation.ts';
import { decodeText, fillTemplate, quoteLines, truncateText } from '../util/text.ts';
import { getStyleFilePath, STYLE_FILE_NAME } from './tool-guard/index.ts';

const MAX_STYLE_LENGTH = 4000;

/**
 * Returns the style file of the main checkout `root`, truncated to `MAX_STYLE_LENGTH`, or `undefined` if the file does
 * not exist.
 */
export function readStyleFile(root: string): string | undefined {
  const path = getStyleFilePath(root);
  const bytes = ignoreMissingFile(() => readFileSync(path));
  return bytes && truncateText(decodeText(bytes, path).trim(), MAX_STYLE_LENGTH);
}

/** Returns a function that updates the backup of the style file if the file has changed since the previous call. */
export function createStyleFileBackup(locations: RepositoryLocations): () => void {
  const path = getStyleFilePath(locations.root);
  let previousFingerprint: string | undefined;
  return () => {
    const fingerprint = getFileFingerprint(path);
    if (fingerprint === previousFingerprint) return;
    previousFingerprint = fingerprint;
    const bytes = ignoreMissingFile(() => readFileSync(path));
    if (bytes) {
      writeVerifiedFile(join(ensurePrivateDirectory(getWorkspaceBackupPath(locations)), STYLE_FILE_NAME), bytes);
    } else if (existsSync(join(locations.root, WORKSPACE_DIRECTORY_NAME, 'redirect'))) {
      // Only the file was deleted. If all of `.thrum` is missing, the backup is kept so that it can be restored.
      rmSync(getWorkspaceBackupPath(locations, STYLE_FILE_NAME), { force: true });
    }
  };
}

export function createBriefingSections(root: string): BriefingSection<Agent>[] {
  return [
    {
      title: 'Promises and the User',
      order: 12,
      triggers: ['start', 'compact'],
      inSystemPrompt: true,
      neverTruncate: true,
      limitation: 'thrum knows only the promises that you record.',
      render: () => {
        const template = readFileSync(getPackagePath('templates', 'voice.md'), 'utf8').trim();
        return { text: fillTemplate(template, { style: getStyleFilePath(root) }) };
      },
    },
    {
      title: "The User's voice.md",
      order: 13,
      priority: 45,
      triggers: ['start', 'compact'],
      limitation: 'This is the start of the file as it was at this moment.',
      render: () => {
        const style = readStyleFile(root);
        return style ? { text: quoteLines(style) } : undefined;
      },
    },
  ];
}
