//! The directives that change what the server does, each with its field of [`Settings`].

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::{env, thread};

use super::{BYTES, COUNT, INT_MAX, LONG_COUNT, LONG_MAX, PORT, RENAME};
use crate::directive::{Class, Directive, directive, host_dependent};
use crate::key_rules::KEY_RULE;
use crate::load::Launch;
use crate::syntax::Syntax::{
    FileName, Integer, Memory, MemoryOrPercent, OneOf, Permissions, Primary, SavePoints, ShutdownFlags, Switch, Text,
    Words,
};
use crate::users::USER;
use crate::{
    Access, Address, BindAddress, CertificateUser, ChannelsDefault, ClientCertificates, ClientsLimit, Declaration,
    EventClasses, EvictionPolicy, IoBackend, LogLevel, OutputLimits, SavePoint, Supervised, SyncPolicy,
};

/// A database's number fits in 16 bits.
const MAX_DATABASES: i64 = 1 << 16;
/// Above the cores of any one host, and low enough that a slip of the finger does not exhaust it.
const MAX_THREADS: usize = 1024;

/// Found once, because the answer depends on the affinity of the thread that asks.
static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));

/// Derives the struct and the rows of the table from one list, so that neither can lack an entry.
macro_rules! settings {
    ($($(#[$doc:meta])* $field:ident: $type:ty = $directive:expr;)+) => {
        /// The server's whole configuration. Paths other than `dir` and `file` may be relative to `dir`.
        #[derive(Clone, Debug)]
        pub struct Settings {
            $($(#[$doc])* pub $field: $type,)+
            /// The `user` directives, in order.
            pub(crate) users: Vec<Declaration>,
            /// The `key-rule` directives, in order.
            pub(crate) key_rules: Vec<Declaration>,
            /// The `rename-command` directives, in order.
            pub renames: Vec<Declaration>,
            /// Rises whenever a TLS directive is set, even to the value that it had: its file may have changed.
            pub tls_revision: u64,
            /// The absolute path of the configuration file.
            pub file: Option<PathBuf>,
            /// The values given to directives that are not live, by canonical name.
            pub(crate) inert: BTreeMap<&'static str, Vec<u8>>,
            /// What the file's relative paths started from. The process has moved to `dir` by the time of a rewrite.
            pub(crate) started_in: PathBuf,
            pub(crate) launch: Arc<Launch>,
            /// What the start lowered `maxclients` to, as the next one would.
            pub(crate) most_clients: u32,
        }

        pub(super) static DIRECTIVES: &[Directive] = &[$(
            Directive {
                class: Class::Live {
                    field: |settings| &settings.$field,
                    field_mut: |settings| &mut settings.$field,
                },
                ..$directive
            },
        )+
            Directive { class: Class::Listed(|settings| &mut settings.users), ..directive(USER, Words, "").action() },
            Directive {
                class: Class::Listed(|settings| &mut settings.key_rules),
                ..directive(KEY_RULE, Words, "").action()
            },
            Directive {
                class: Class::Listed(|settings| &mut settings.renames),
                ..directive(RENAME, Words, "").action()
            },
        ];

        fn blank(started_in: PathBuf) -> Settings {
            Settings {
                $($field: Default::default(),)+
                users: Vec::new(),
                key_rules: Vec::new(),
                renames: Vec::new(),
                tls_revision: 0,
                file: None,
                inert: BTreeMap::new(),
                started_in,
                launch: Arc::default(),
                most_clients: u32::MAX,
            }
        }
    };
}

settings! {
    /// Empty means no TCP listener.
    bind: Vec<BindAddress> = directive("bind", Words, "* -::*").fixed();
    /// Where connections to other servers come from. Empty leaves that to the kernel.
    bind_source_addr: String = directive("bind-source-addr", Text, "");
    /// Zero means no TCP listener.
    port: u16 = directive("port", PORT, "6379").fixed();
    unixsocket: Option<PathBuf> = directive("unixsocket", Text, "").immutable();
    /// Zero leaves the mode to the umask.
    unixsocketperm: u32 = directive("unixsocketperm", Permissions, "0").immutable();
    protected_mode: bool = directive("protected-mode", Switch, "yes");
    /// Never `Some` of an empty password.
    requirepass: Option<Vec<u8>> = directive("requirepass", Text, "").secret();
    tcp_backlog: u32 = directive("tcp-backlog", COUNT, "511").immutable();
    /// Seconds; zero turns the probes off.
    tcp_keepalive: u32 = directive("tcp-keepalive", COUNT, "300");
    /// Seconds after which an idle client is closed; zero means never.
    timeout: u32 = directive("timeout", COUNT, "0");
    maxclients: u32 = directive("maxclients", Integer(1, u32::MAX as i64), "10000");

    /// Zero means no HTTP.
    http_port: u16 = directive("http-port", PORT, "0").immutable();
    /// Patterns, with spaces between them.
    http_allowed_hosts: String = directive("http-allowed-hosts", Words, "");

    aclfile: Option<PathBuf> = directive("aclfile", Text, "").immutable();
    acllog_max_len: u64 = directive("acllog-max-len", LONG_COUNT, "128");
    acl_pubsub_default: ChannelsDefault =
        directive("acl-pubsub-default", OneOf(ChannelsDefault::NAMES), "resetchannels");

    /// Zero means no TLS listener.
    tls_port: u16 = directive("tls-port", PORT, "0").fixed();
    tls_cert_file: Option<PathBuf> = directive("tls-cert-file", Text, "");
    tls_key_file: Option<PathBuf> = directive("tls-key-file", Text, "");
    tls_key_file_pass: Option<Vec<u8>> = directive("tls-key-file-pass", Text, "").secret();
    tls_client_cert_file: Option<PathBuf> = directive("tls-client-cert-file", Text, "");
    tls_client_key_file: Option<PathBuf> = directive("tls-client-key-file", Text, "");
    tls_client_key_file_pass: Option<Vec<u8>> = directive("tls-client-key-file-pass", Text, "").secret();
    tls_replication: bool = directive("tls-replication", Switch, "no");
    /// Whether `MIGRATE` uses TLS.
    tls_cluster: bool = directive("tls-cluster", Switch, "no");
    tls_ca_cert_file: Option<PathBuf> = directive("tls-ca-cert-file", Text, "");
    tls_ca_cert_dir: Option<PathBuf> = directive("tls-ca-cert-dir", Text, "");
    tls_auth_clients: ClientCertificates = directive("tls-auth-clients", OneOf(ClientCertificates::NAMES), "yes");
    tls_auth_clients_user: CertificateUser = directive("tls-auth-clients-user", OneOf(CertificateUser::NAMES), "off");
    tls_protocols: String = directive("tls-protocols", Text, "");
    tls_ciphers: String = directive("tls-ciphers", Text, "");
    tls_ciphersuites: String = directive("tls-ciphersuites", Text, "");
    tls_prefer_server_ciphers: bool = directive("tls-prefer-server-ciphers", Switch, "no");
    tls_session_caching: bool = directive("tls-session-caching", Switch, "yes");
    tls_session_cache_size: u32 = directive("tls-session-cache-size", COUNT, "20480");
    /// Seconds.
    tls_session_cache_timeout: u32 = directive("tls-session-cache-timeout", COUNT, "300");

    daemonize: bool = directive("daemonize", Switch, "no").immutable();
    supervised: Supervised = directive("supervised", OneOf(Supervised::NAMES), "no").immutable();
    pidfile: Option<PathBuf> = directive("pidfile", Text, "").immutable();
    /// `None` means standard output.
    logfile: Option<PathBuf> = directive("logfile", Text, "").immutable();
    loglevel: LogLevel = directive("loglevel", OneOf(LogLevel::NAMES), "notice");
    /// The working directory, absolute. Loading checks that it exists, and leaves entering it to the server.
    dir: PathBuf = host_dependent("dir", Text).fixed().protected();
    databases: u32 = directive("databases", Integer(1, MAX_DATABASES), "16").immutable();
    threads: usize = host_dependent("threads", Integer(1, MAX_THREADS as i64)).immutable();
    io_backend: IoBackend = directive("io-backend", OneOf(IoBackend::NAMES), "auto").immutable();

    dbfilename: String = directive("dbfilename", FileName, "dump.rdb").protected();
    save: Vec<SavePoint> = directive("save", SavePoints, "3600 1 300 100 60 10000");
    stop_writes_on_bgsave_error: bool = directive("stop-writes-on-bgsave-error", Switch, "yes");
    rdbcompression: bool = directive("rdbcompression", Switch, "yes");
    rdbchecksum: bool = directive("rdbchecksum", Switch, "yes").immutable();
    /// Microseconds that a save waits after each key, for tests.
    rdb_key_save_delay: i64 = directive("rdb-key-save-delay", Integer(-INT_MAX - 1, INT_MAX), "0").hidden();
    /// Options of `SHUTDOWN`, in lower case with spaces between them.
    shutdown_on_sigint: String = directive("shutdown-on-sigint", ShutdownFlags, "default");
    shutdown_on_sigterm: String = directive("shutdown-on-sigterm", ShutdownFlags, "default");
    /// Seconds that a shutdown waits for replicas to catch up.
    shutdown_timeout: u32 = directive("shutdown-timeout", COUNT, "10");

    appendonly: bool = directive("appendonly", Switch, "no");
    appenddirname: String = directive("appenddirname", FileName, "appendonlydir").immutable();
    appendfilename: String = directive("appendfilename", FileName, "appendonly.aof").immutable();
    appendfsync: SyncPolicy = directive("appendfsync", OneOf(SyncPolicy::NAMES), "everysec");
    no_appendfsync_on_rewrite: bool = directive("no-appendfsync-on-rewrite", Switch, "no");
    auto_aof_rewrite_min_size: u64 = directive("auto-aof-rewrite-min-size", BYTES, "67108864");
    /// Zero turns automatic rewrites off.
    auto_aof_rewrite_percentage: u32 = directive("auto-aof-rewrite-percentage", COUNT, "100");
    aof_timestamp_enabled: bool = directive("aof-timestamp-enabled", Switch, "no");
    aof_load_truncated: bool = directive("aof-load-truncated", Switch, "yes");

    /// `REPLICAOF` changes it.
    replicaof: Option<Address> = directive("replicaof", Primary, "").alias(&["slaveof"]).immutable();
    masterauth: Option<Vec<u8>> = directive("masterauth", Text, "").secret().alias(&["primaryauth"]);
    masteruser: Option<Vec<u8>> = directive("masteruser", Text, "").secret().alias(&["primaryuser"]);
    replica_read_only: bool = directive("replica-read-only", Switch, "yes").alias(&["slave-read-only"]);
    replica_serve_stale_data: bool =
        directive("replica-serve-stale-data", Switch, "yes").alias(&["slave-serve-stale-data"]);
    replica_priority: u32 = directive("replica-priority", COUNT, "100").alias(&["slave-priority"]);
    replica_announced: bool = directive("replica-announced", Switch, "yes");
    replica_announce_ip: String = directive("replica-announce-ip", Text, "").alias(&["slave-announce-ip"]);
    replica_announce_port: u16 = directive("replica-announce-port", PORT, "0").alias(&["slave-announce-port"]);
    min_replicas_to_write: u32 = directive("min-replicas-to-write", COUNT, "0").alias(&["min-slaves-to-write"]);
    /// Seconds, as are the next four.
    min_replicas_max_lag: u32 = directive("min-replicas-max-lag", COUNT, "10").alias(&["min-slaves-max-lag"]);
    repl_timeout: u32 = directive("repl-timeout", Integer(1, INT_MAX), "60");
    repl_ping_replica_period: u32 =
        directive("repl-ping-replica-period", Integer(1, INT_MAX), "10").alias(&["repl-ping-slave-period"]);
    repl_backlog_ttl: u64 = directive("repl-backlog-ttl", LONG_COUNT, "3600");
    repl_diskless_sync_delay: u32 = directive("repl-diskless-sync-delay", COUNT, "5");
    repl_diskless_sync: bool = directive("repl-diskless-sync", Switch, "yes");
    repl_diskless_sync_max_replicas: u32 = directive("repl-diskless-sync-max-replicas", COUNT, "0");
    repl_backlog_size: u64 = directive("repl-backlog-size", Memory(1, LONG_MAX), "1048576");

    /// Bytes; zero means that no limit was set.
    maxmemory: u64 = directive("maxmemory", Memory(0, u64::MAX), "0");
    maxmemory_policy: EvictionPolicy = directive("maxmemory-policy", OneOf(EvictionPolicy::NAMES), "noeviction");
    maxmemory_samples: u32 = directive("maxmemory-samples", Integer(1, 64), "5");
    maxmemory_clients: ClientsLimit = directive("maxmemory-clients", MemoryOrPercent, "0");
    lfu_log_factor: u32 = directive("lfu-log-factor", COUNT, "10");
    /// Minutes; zero means that counters never decay.
    lfu_decay_time: u32 = directive("lfu-decay-time", COUNT, "1");
    lazyfree_lazy_user_flush: bool = directive("lazyfree-lazy-user-flush", Switch, "no");
    client_output_buffer_limit: OutputLimits = directive(
        "client-output-buffer-limit",
        Words,
        "normal 0 0 0 slave 268435456 67108864 60 pubsub 33554432 8388608 60",
    );
    client_query_buffer_limit: u64 = directive("client-query-buffer-limit", Memory(1 << 20, LONG_MAX), "1073741824");
    proto_max_bulk_len: u64 = directive("proto-max-bulk-len", Memory(1 << 20, LONG_MAX), "536870912");
    hll_sparse_max_bytes: u64 = directive("hll-sparse-max-bytes", BYTES, "3000");
    /// Seconds.
    stream_idmp_duration: u32 = directive("stream-idmp-duration", Integer(1, 86400), "100");
    stream_idmp_maxsize: u32 = directive("stream-idmp-maxsize", Integer(1, 10000), "100");

    notify_keyspace_events: EventClasses = directive("notify-keyspace-events", Text, "");
    /// Zero means no limit.
    tracking_table_max_keys: u64 = directive("tracking-table-max-keys", LONG_COUNT, "1000000");
    /// Milliseconds that a script may run before other clients are told that the server is busy.
    busy_reply_threshold: u64 = directive("busy-reply-threshold", LONG_COUNT, "5000").alias(&["lua-time-limit"]);
    lua_enable_deprecated_api: bool =
        directive("lua-enable-deprecated-api", Switch, "no").alias(&["lua-enable-insecure-api"]).immutable().hidden();

    /// Microseconds; -1 turns the slow log off.
    slowlog_log_slower_than: i64 = directive("slowlog-log-slower-than", Integer(-1, i64::MAX), "10000")
        .alias(&["commandlog-execution-slower-than"]);
    slowlog_max_len: u64 = directive("slowlog-max-len", LONG_COUNT, "128")
        .alias(&["commandlog-slow-execution-max-len"]);
    /// Milliseconds; zero turns the monitor off.
    latency_monitor_threshold: u64 = directive("latency-monitor-threshold", LONG_COUNT, "0");
    latency_tracking: bool = directive("latency-tracking", Switch, "yes");
    latency_tracking_info_percentiles: Vec<f64> = directive("latency-tracking-info-percentiles", Words, "50 99 99.9");

    enable_debug_command: Access = directive("enable-debug-command", OneOf(Access::NAMES), "no").immutable();
    enable_protected_configs: Access = directive("enable-protected-configs", OneOf(Access::NAMES), "no").immutable();
}

impl Settings {
    /// The defaults of a server that is started in the absolute directory `dir`.
    pub(crate) fn starting_in(dir: PathBuf) -> Self {
        let mut settings = Self { dir: dir.clone(), threads: MAX_THREADS.min(*CORES), ..blank(dir) };
        for directive in DIRECTIVES {
            if let Some(default) = directive.default {
                directive.assign(&mut settings, default.as_bytes()).expect("the table's defaults are valid");
            }
        }
        settings
    }
}

impl Default for Settings {
    fn default() -> Self {
        // A process has no working directory once somebody has deleted it.
        Self::starting_in(env::current_dir().unwrap_or_else(|_| "/".into()))
    }
}
