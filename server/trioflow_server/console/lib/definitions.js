// Reading a flow's definition.
import { readPath } from "./api.js";
import { useLoad } from "./hooks.js";
import { t } from "./i18n.js";

const indexes = new WeakMap();
const loading = new Map();

/** The version that an instance runs on. Instances with the same `processDefId` share one request. */
export function useDefinition(instanceId, processDefId = instanceId) {
  function load() {
    if (!loading.has(processDefId)) {
      const definition = readPath(`process-inst/${instanceId}/definition.json`);
      definition.catch(() => loading.delete(processDefId));
      loading.set(processDefId, definition);
    }
    return loading.get(processDefId);
  }
  return useLoad(load, [processDefId]);
}

/** A migration changes what an instance's path gives. */
export const forgetDefinitions = () => loading.clear();

/** Every activity by id, those inside scene groups too, each with its `name` and its `group`. */
export function activitiesOf(definition) {
  if (!indexes.has(definition)) {
    const index = new Map();
    const add = (activities, group) => {
      for (const activity of activities) {
        index.set(activity.id, { config: {}, ...activity, name: activity.name ?? activity.id, group });
        add(activity.config?.activities ?? [], activity.id);
      }
    };
    add(definition.activities, null);
    indexes.set(definition, index);
  }
  return indexes.get(definition);
}

export const isTerminal = ({ type }) => type === "START" || type === "END";
export const activityIn = (definition, id) => (definition ? activitiesOf(definition).get(id) : undefined);
export const namesIn = (definition) => (id) => activityIn(definition, id)?.name ?? id;

/** An activity's icon, and a few words on what it does. */
export function describe({ type, subMode, config }) {
  const signalCaption = config.source ? `${config.event} ← ${config.source}` : config.event;
  const [icon, caption] = {
    START: ["play"],
    BRANCH: ["flag"],
    STOP: ["flag"],
    FAIL: ["circle-x"],
    SKILL: ["zap", config.skill],
    PASS: ["git-fork", t("Pass")],
    HTTP: ["globe", `HTTP ${config.method ?? "GET"}`],
    CHAT: ["sparkles", t("Agent")],
    INTENT: ["signpost", t("Intent")],
    CONFIRM: ["user", config.assignees?.join(", ") ?? t("Person")],
    CHOICE: ["user", config.assignees?.join(", ") ?? t("Person")],
    FORM: ["clipboard-pen", config.assignees?.join(", ") ?? t("Person")],
    CALL: ["workflow", config.flow],
    EACH: ["layers", config.flow],
    LOOP: ["repeat", config.flow],
    SCENE_GROUP: ["group", config.scene ?? t("Group")],
    WAIT: ["radio", signalCaption],
    LISTEN: ["radio", signalCaption],
    EMIT: ["send", config.event],
    TIMER: config.every == null ? ["timer", String(config.duration ?? config.until)] : ["repeat", t("Every {period}", { period: config.every })],
  }[subMode ?? type];
  return { icon, caption };
}
