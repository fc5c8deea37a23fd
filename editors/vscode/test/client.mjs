// A Debug Adapter Protocol client, with which tests play the editor's part against `warpstep dap`.
import { DebugClient } from "@vscode/debugadapter-testsupport";
import { source, warpstep } from "./support.mjs";

export const GPU = 1;
export const target = process.env.WARPSTEP_TEST_TARGET ?? "virtual";

export class Client extends DebugClient {
  output = "";
  /** What the client says of itself in `initialize`. */
  capabilities = { supportsProgressReporting: true, supportsRunInTerminalRequest: true };

  constructor(context) {
    super(warpstep, "dap", "warpstep");
    this.defaultTimeout = Number(process.env.PATIENCE ?? 120_000);
    this.on("output", ({ body }) => (this.output += body.output));
    context.after(() => this.disconnect());
  }

  disconnect() {
    return (this.disconnected ??= this.stop());
  }

  /** Sends a request, and returns the body of its response. */
  async request(command, body = {}) {
    return (await this.send(command, body)).body;
  }

  /** Sends a request that must fail, and returns the whole response. */
  failingRequest(command, body) {
    return new Promise((resolve, reject) => this.doSend(command, body, (response) => (response.success ? reject(new Error(`${command} succeeded`)) : resolve(response))));
  }

  /** Sends a request, and returns the event that follows. */
  async requestUntil(event, command, body = { threadId: GPU }) {
    return (await Promise.all([this.waitForEvent(event), this.send(command, body)]))[0].body;
  }

  /** Starts a session, lets `configure` set breakpoints, runs the program, and returns the first `event`. */
  async startSession(launch, configure = () => {}, event = "stopped", request = "launch") {
    await this.start();
    await this.request("initialize", { adapterID: "warpstep", ...this.capabilities });
    await this.requestUntil("initialized", request, { program: source, target, ...launch });
    await configure();
    return this.requestUntil(event, "configurationDone");
  }

  breakAt(breakpoints, path = source) {
    return this.request("setBreakpoints", { source: { path }, breakpoints });
  }

  async frames(threadId = GPU) {
    return (await this.request("stackTrace", { threadId })).stackFrames;
  }

  /** Returns the variables in a container, by name. */
  async variables(variablesReference, page = {}) {
    const { variables } = await this.request("variables", { variablesReference, ...page });
    return Object.fromEntries(variables.map((variable) => [variable.name, variable]));
  }

  /** Returns the reference of a scope in a thread's innermost frame. */
  async scope(threadId = GPU, index = 0) {
    const [{ id }] = await this.frames(threadId);
    return (await this.request("scopes", { frameId: id })).scopes[index].variablesReference;
  }

  /** Continues, and returns once the adapter says that the program runs. */
  async resumeAndWait(command = "continue", body = { threadId: GPU }) {
    await this.request(command, body);
    while (await this.frames().catch(() => undefined));
  }

  async value(expression, context = "watch") {
    return (await this.request("evaluate", { expression, context })).result;
  }
}
