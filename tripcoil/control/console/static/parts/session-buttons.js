import { overrideButton } from "./override.js";

export const stopButton = ({ session, kill }) =>
  !kill && overrideButton("Stop", "kill", { session }, `session ${session}`);

/** Resetting a session would do nothing to a halt that holds for many, so that one is offered instead. */
export function releaseButton({ session, in_force, command }) {
  const scope = in_force && command.scope;
  if (!["workflow", "tenant", "user", "service", "all"].includes(scope)) {
    return overrideButton("Release", "reset", { session }, `session ${session}`);
  }
  const [text, what] = [`Release ${scope}`, scope === "all" ? "every agent" : `${scope} ${command[scope]}`];
  return command.rule.startsWith("override.")
    ? overrideButton(text, "lift", { command: command.id }, `the stop of ${what}`)
    : overrideButton(text, "reset", { [scope]: command[scope] }, what);
}

export const liftButton = ({ command, in_force }) =>
  in_force &&
  !command.shadow &&
  command.rule !== "risk.approval" &&
  overrideButton("Lift", "lift", { command: command.id }, `this ${command.action}`, { details: command.reason });
