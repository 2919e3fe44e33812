// What the server answers. docs/http-api.md and docs/admin.md describe the fields.

export type List<T> = { total: number; items: T[]; warnings?: string[] };

/** A topic, or one of its channels. */
export type Queue = { namespace: string; topic: string; channel?: string | null };

export type Status =
  | "ok"
  | "idle"
  | "waiting"
  | "paused"
  | "dead_letters"
  | "behind"
  | "held"
  | "unattended"
  | "stuck"
  | "poison";

export interface Figures {
  depth: number;
  in_flight: number;
  delayed: number;
  dead: number;
  consumers: number;
  oldest_age_ms: number | null;
  message_count: number;
  in_rate: number;
  out_rate: number;
  retry_rate: number;
}

export interface Row extends Queue, Figures {
  kind: "topic" | "stream" | "store" | "dead_letters" | "channel";
  status: Status;
  paused: boolean;
  channels: number;
  /** A stream's or store's messages. */
  kept: number;
  most_attempts: number;
  stalled_ms: number;
  stalled_on: string | null;
  trend: (number | null)[];
  may: { write: boolean; admin: boolean };
  nodes?: (Figures & { node: string; paused: boolean; weir: boolean })[];
}

export interface Summary {
  /** Whether this is `weir admin`, and not one node's own port. */
  cluster: boolean;
  name: string;
  warnings: string[];
  /** Those whose own API is within reach. */
  weir_nodes: string[];
  totals: Figures;
  counts: { topics: number; channels: number; stores: number; nodes: number; problems: number };
  /** The worst first. */
  problems: Row[];
  may: { create: boolean; node: boolean; users: boolean };
}

export interface History {
  start_at: number;
  step_ms: number;
  series: Record<string, (number | null)[]>;
}

export interface Node extends Figures {
  address: string;
  hostname: string;
  tcp_port: number;
  version: string;
  weir_version: string | null;
  health: string;
  reachable: boolean;
  out_of_date: boolean;
  /** Whether its own API is within reach. */
  weir: boolean;
  /** False for a node that has only registered with this one's lookupd. */
  watched: boolean;
  started_at: number | null;
  topics: number;
  tombstoned: string[];
}

export interface Overview {
  health: string;
  draining: boolean;
  free_disk: number;
  clients: number;
}

export interface Group {
  group: string;
  leader: string | null;
  term: number;
  committed: number;
  members: { id: string; address: string; role: string; reachable: boolean; lag: number }[];
}

export interface Rules {
  max_attempts?: number;
  dead_letter?: string;
  dead_letter_exchange?: string;
  dead_letter_key?: string;
  unused_ttl_ms?: number;
  ttl_ms?: number;
  max_length?: number;
  max_bytes?: number;
  overflow?: string;
  retention?: Retention;
}

export type Retention = { age_ms?: number; bytes?: number; count?: number };

export type Policy = Rules & {
  namespace: string;
  name: string;
  topic: string;
  channel?: string;
  priority?: number;
  matches?: number;
  nodes?: number;
};

/** What a node itself tells of a topic or channel, beyond its figures. */
export interface Detail {
  lifetime: string;
  policy: (Rules & { names: string[] }) | null;
  rules?: Rules;
  retention?: Retention | null;
  kept?: [number, number];
  last_published_at?: number | null;
  positions?: { name: string; offset: number; lag: number }[];
  declaration?: {
    durable: boolean;
    auto_delete: boolean;
    arguments: Record<string, unknown>;
  } | null;
}

export interface Message {
  topic: string;
  offset: number;
  id: string;
  state: string;
  attempts: number;
  published_at: number;
  due_at: number | null;
  expires_at: number | null;
  client: number | null;
  death: { topic: string; channel: string; reason: string; attempts: number } | null;
  properties: Record<string, unknown>;
  headers: Record<string, unknown>;
  size: number;
  body?: string;
  body_base64?: string;
}

export interface Client {
  id: number | string;
  protocol: string;
  address: string;
  name: string | null;
  user: string | null;
  user_agent: string | null;
  namespace: string | null;
  tls: boolean;
  connected_at: number;
  in_flight: number;
  hostname: string;
  /** Only NSQ's clients have these counts. */
  publish_count?: number;
  delivered_count?: number;
  finished_count?: number;
  requeue_count?: number;
  subscriptions: (Queue & { kind: string; window: number | null; in_flight: number })[];
  /** In a cluster. */
  node?: string;
}

export interface Exchange {
  namespace: string;
  name: string;
  kind: string;
  durable: boolean;
  auto_delete: boolean;
  internal: boolean;
  alternate: string | null;
  bindings: number;
}

export interface Binding {
  namespace: string;
  source: string;
  destination: string;
  destination_kind: string;
  key: string;
  arguments: Record<string, unknown>;
}

export interface Subject {
  kind: string;
  name: string;
  subscribers: number;
  last_active_at: number | null;
  message_count: number;
  message_bytes: number;
  delivered_count: number;
  dropped_count: number;
}

export type Grant = { right: string; pattern: string; vhost?: string };
