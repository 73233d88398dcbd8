// The real AG-UI client, as a test's puppet. Each line in is one run, and each line out is what it saw.
import { createInterface } from "node:readline";
import { HttpAgent } from "@ag-ui/client";

let agent, seen;
console.warn = console.error = (...words) => seen.warnings.push(words.join(" "));

for await (const line of createInterface({ input: process.stdin })) {
  const { create, say, ...parameters } = JSON.parse(line);
  seen = { events: [], warnings: [] };
  if (create) agent = new HttpAgent(create);
  if (say) agent.addMessage({ id: crypto.randomUUID(), role: "user", content: say });
  try {
    await agent.runAgent(parameters, { onEvent: ({ event }) => void seen.events.push(event) });
  } catch (error) {
    seen.error = error.message;
  }
  console.log(JSON.stringify({ ...seen, messages: agent.messages, state: agent.state }));
}
