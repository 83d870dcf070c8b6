-- Loads that have ended, in that order. There is no index, so that a commit writes one more page and no more.
CREATE TABLE loads (
    position INTEGER PRIMARY KEY,
    id INTEGER NOT NULL,
    label TEXT NOT NULL,
    has_rejects INTEGER NOT NULL,
    finished_at INTEGER NOT NULL,
    body TEXT NOT NULL
) STRICT;

CREATE TABLE load_files (
    load_position INTEGER NOT NULL,
    path TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (load_position, path)
) STRICT, WITHOUT ROWID;

CREATE TABLE file_jobs (id INTEGER PRIMARY KEY, body TEXT NOT NULL) STRICT;

-- What each file job has made of each file.
CREATE TABLE ledger (
    job_id INTEGER NOT NULL,
    path TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (job_id, path)
) STRICT, WITHOUT ROWID;

CREATE TABLE workers (id INTEGER PRIMARY KEY, body TEXT NOT NULL) STRICT;
