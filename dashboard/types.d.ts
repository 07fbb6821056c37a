// What the page reads of the APIs' replies. native-api/openapi.json has all of the native ones.

type Child = Node | string | false | null | undefined | Child[];

interface Page<Item> {
    data: Item[];
    next_cursor: string | null;
}

interface Sandbox {
    id: string;
    name: string | null;
    state: string;
    template: string;
    runtime: string;
    effective_resources: { vcpu: number; memory_mib: number; disk_mib: number };
    metadata: Record<string, string | number | boolean>;
    parent_id: string | null;
    parent_snapshot_id: string | null;
    family_id: string;
    created_at: string;
    expires_at: string | null;
}

interface Snapshot {
    id: string;
    label: string | null;
    snapshot_type: "full" | "disk";
    retention_tier: string;
    created_at: string;
}

interface Operation {
    id: string;
    completed_at: string | null;
    terminal_error: { message: string } | null;
    result: { sandbox_id: string; results?: { ok: boolean; error?: string }[] };
}

interface Sample {
    timestampUnix: number;
    cpuUsedPct: number;
    memUsed: number;
    memTotal: number;
    diskUsed: number;
}

interface LogEntry {
    timestamp: string;
    level: string;
    message: string;
    fields: Record<string, string | undefined>;
}

interface FileEntry {
    path: string;
    name: string;
    file_type: "file" | "directory" | "symlink" | "other";
    size_bytes: number;
    modified_at: string;
    symlink_target: string | null;
}

interface Build {
    job_id: string;
    template_name: string;
    state: string;
    error: string | null;
    log?: string[];
    created_at: string;
    completed_at: string | null;
}

interface Key {
    id: string;
    name: string;
    tenant: string;
    scopes: string[];
    hint: string;
    created_at: string;
    expires_at: string | null;
    key?: string;
}

interface Tenant {
    name: string;
    quotas: Record<string, number | null>;
    usage: Record<string, number | undefined>;
}

interface AuditEvent {
    id: string;
    created_at: string;
    kind: string;
    actor_email: string;
    action: string;
    target_id: string | null;
    detail: string | null;
    status_code: number;
    success: boolean;
    address: string | null;
}

/** What a view is given. */
interface Place {
    root: HTMLElement;
    /** The segments of the address that follow the view's own name. */
    path: string[];
    query: URLSearchParams;
    /** Aborted when the user leaves. */
    signal: AbortSignal;
}
