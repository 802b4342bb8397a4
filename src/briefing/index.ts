// Assembles a briefing, the text that gives an agent its context, from the sections that other modules register.
// It enforces the byte budget and records delivery. It is generic in the agent type, which a higher layer defines.
import type { CoreDependencies } from '../framework/dependencies.ts';
import { createModule, type Module, type ModuleDefinition } from '../framework/module.ts';
import { createHookBriefings, type HookBriefings } from './hook-output.ts';
import { createLaunchBriefings, type LaunchBriefings } from './launch.ts';
import { BriefingRenderer } from './renderer.ts';
import type { BriefingSubject } from './section.ts';

export { findRelativePath, type HookOutputLimit } from './hook-output.ts';
export { BUDGET_BYTES, joinSections, measureSections } from './renderer.ts';
export type * from './section.ts';

export type BriefingDependencies = Pick<CoreDependencies, 'store' | 'log'>;

export interface Briefing<Subject>
  extends Pick<BriefingRenderer<Subject>, 'addSection' | 'renderSections' | 'markDelivered'>,
    LaunchBriefings<Subject>,
    HookBriefings<Subject> {
  module: Module;
}

export const briefingDefinition: ModuleDefinition<BriefingDependencies> = {};

export function createBriefing<Subject extends BriefingSubject>(dependencies: BriefingDependencies): Briefing<Subject> {
  const renderer = new BriefingRenderer<Subject>(dependencies.log);
  return {
    module: createModule(briefingDefinition, dependencies),
    addSection: (section) => renderer.addSection(section),
    renderSections: (scope) => renderer.renderSections(scope),
    markDelivered: (sections) => renderer.markDelivered(sections),
    ...createLaunchBriefings(dependencies, renderer),
    ...createHookBriefings(renderer),
  };
}
