-- A `body` is the JSON form of the Rust struct that the table is named after.
CREATE TABLE store (id TEXT NOT NULL, next_id INTEGER NOT NULL, next_txn INTEGER NOT NULL) STRICT;
CREATE TABLE brokers (id INTEGER PRIMARY KEY, body TEXT NOT NULL) STRICT;
CREATE TABLE databases (id INTEGER PRIMARY KEY, body TEXT NOT NULL) STRICT;
CREATE TABLE views (id INTEGER PRIMARY KEY, body TEXT NOT NULL) STRICT;
CREATE TABLE tables (id INTEGER PRIMARY KEY, body TEXT NOT NULL) STRICT;
CREATE TABLE partitions (id INTEGER PRIMARY KEY, table_id INTEGER NOT NULL, body TEXT NOT NULL) STRICT;

CREATE TABLE rowsets (
    id INTEGER PRIMARY KEY,
    partition_id INTEGER NOT NULL,
    bucket INTEGER NOT NULL,
    version INTEGER NOT NULL,
    run INTEGER NOT NULL,
    -- SegmentFile, repeated for each rowset of the file so that the two cannot disagree.
    segment TEXT NOT NULL,
    extent TEXT NOT NULL,
    -- A Roaring bitmap of the rows that DELETE removed.
    deleted BLOB
) STRICT;

CREATE TABLE labels (
    database_id INTEGER NOT NULL,
    label TEXT NOT NULL,
    txn_id INTEGER NOT NULL,
    committed_at INTEGER NOT NULL,
    PRIMARY KEY (database_id, label)
) STRICT, WITHOUT ROWID;
CREATE INDEX labels_by_age ON labels (committed_at);
CREATE INDEX labels_by_txn ON labels (txn_id);

-- Two-phase loads that await their commit or abort.
CREATE TABLE prepared (id INTEGER PRIMARY KEY, body TEXT NOT NULL, segments TEXT NOT NULL) STRICT;

-- Rows that Group Commit has acknowledged and not yet published, as an Arrow IPC stream and its CRC-32.
CREATE TABLE group_log (position INTEGER PRIMARY KEY, table_id INTEGER NOT NULL, txn_id INTEGER NOT NULL, batches BLOB NOT NULL) STRICT;

CREATE TABLE jobs (
    id INTEGER PRIMARY KEY,
    database_id INTEGER NOT NULL,
    label TEXT NOT NULL,
    is_insert INTEGER NOT NULL,
    -- NULL while the job is to run.
    finished_at INTEGER,
    body TEXT NOT NULL
) STRICT;
CREATE INDEX jobs_by_age ON jobs (finished_at);
