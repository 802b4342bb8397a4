// `thrum install` and `thrum uninstall`: project files and hooks that brief sessions which thrum did not launch.
import { createModule, type Module, type ModuleDefinition } from '../framework/module.ts';
import type { InstallDependencies } from './context.ts';
import { installOperations } from './operations.ts';

export type { InstallDependencies, InstallResult } from './context.ts';
export { formatInstallPlan, installOperation } from './operations.ts';

export interface Install {
  module: Module;
}

export const installDefinition: ModuleDefinition<InstallDependencies> = { operations: installOperations };

export function createInstall(dependencies: InstallDependencies): Install {
  return { module: createModule(installDefinition, dependencies) };
}
