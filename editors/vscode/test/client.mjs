// An editor's side of the protocol.
import { DebugClient } from "@vscode/debugadapter-testsupport";
import { source, warpstep } from "./support.mjs";

export const GPU = 1;
export const target = process.env.WARPSTEP_TEST_TARGET ?? "virtual";

export class Client extends DebugClient {
  output = "";
  /** What it says of itself in `initialize`. */
  abilities = { supportsProgressReporting: true, supportsRunInTerminalRequest: true };

  constructor(context) {
    super(warpstep, "dap", "warpstep");
    this.defaultTimeout = Number(process.env.PATIENCE ?? 120_000);
    this.on("output", ({ body }) => (this.output += body.output));
    context.after(() => this.leave());
  }

  leave() {
    return (this.left ??= this.stop());
  }

  async ask(command, body = {}) {
    return (await this.send(command, body)).body;
  }

  /** The whole response to a request that must fail. */
  refusal(command, body) {
    return new Promise((resolve, reject) => this.doSend(command, body, (response) => (response.success ? reject(new Error(`${command} succeeded`)) : resolve(response))));
  }

  /** Sends a request, and returns the event that follows. */
  async until(event, command, body = { threadId: GPU }) {
    return (await Promise.all([this.waitForEvent(event), this.send(command, body)]))[0].body;
  }

  async begin(launch, configure = () => {}, event = "stopped", request = "launch") {
    await this.start();
    await this.ask("initialize", { adapterID: "warpstep", ...this.abilities });
    await this.until("initialized", request, { program: source, target, ...launch });
    await configure();
    return this.until(event, "configurationDone");
  }

  breakAt(breakpoints, path = source) {
    return this.ask("setBreakpoints", { source: { path }, breakpoints });
  }

  async frames(threadId = GPU) {
    return (await this.ask("stackTrace", { threadId })).stackFrames;
  }

  async open(variablesReference, page = {}) {
    const { variables } = await this.ask("variables", { variablesReference, ...page });
    return Object.fromEntries(variables.map((variable) => [variable.name, variable]));
  }

  async scope(threadId = GPU, index = 0) {
    const [{ id }] = await this.frames(threadId);
    return (await this.ask("scopes", { frameId: id })).scopes[index].variablesReference;
  }

  /** Continues, and returns once the adapter says that the program runs. */
  async letRun(command = "continue", body = { threadId: GPU }) {
    await this.ask(command, body);
    while (await this.frames().catch(() => undefined));
  }

  async value(expression, context = "watch") {
    return (await this.ask("evaluate", { expression, context })).result;
  }
}
