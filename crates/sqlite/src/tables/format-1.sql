CREATE TABLE keelwork_format (version INTEGER NOT NULL) STRICT;
INSERT INTO keelwork_format VALUES (0);

-- A commit writes here only if it changes the state or the wake time.
CREATE TABLE keelwork_sessions (
    number INTEGER PRIMARY KEY,
    owner TEXT NOT NULL,
    id TEXT NOT NULL,
    incarnation BLOB NOT NULL,
    wake_at INTEGER,
    state BLOB NOT NULL,
    state_sum INTEGER NOT NULL,
    kind TEXT NOT NULL,
    parent TEXT,
    created_at INTEGER NOT NULL,
    metadata TEXT NOT NULL,
    header_sum INTEGER NOT NULL,
    UNIQUE (owner, id)
) STRICT;
CREATE INDEX keelwork_children ON keelwork_sessions (owner, parent, id) WHERE parent IS NOT NULL;
CREATE INDEX keelwork_waking ON keelwork_sessions (wake_at) WHERE wake_at IS NOT NULL;

-- A session's last row here is its head. Revision 0 is its creation, and has the incarnation for an id.
CREATE TABLE keelwork_commits (
    place INTEGER PRIMARY KEY, -- session number << 32 | revision
    id BLOB NOT NULL,
    at INTEGER NOT NULL,
    last_seq INTEGER NOT NULL,
    sum INTEGER NOT NULL
) STRICT;

-- One integer key keeps a session's records together with no index. A WITHOUT ROWID table would too, but it spends a
-- whole overflow page on each row past 1 KB.
CREATE TABLE keelwork_records (
    place INTEGER PRIMARY KEY, -- session number << 32 | seq
    at INTEGER NOT NULL,
    turn INTEGER,
    kind TEXT NOT NULL,
    version INTEGER NOT NULL,
    critical INTEGER NOT NULL,
    blobs BLOB NOT NULL, -- digests of 32 bytes, end to end
    payload BLOB NOT NULL,
    sum INTEGER NOT NULL
) STRICT;

CREATE TABLE keelwork_blobs (
    number INTEGER PRIMARY KEY,
    owner TEXT NOT NULL,
    digest BLOB NOT NULL,
    bytes BLOB NOT NULL,
    UNIQUE (owner, digest)
) STRICT;

CREATE TABLE keelwork_references (
    session INTEGER NOT NULL,
    blob INTEGER NOT NULL,
    PRIMARY KEY (session, blob)
) STRICT, WITHOUT ROWID;
CREATE INDEX keelwork_referrers ON keelwork_references (blob);
