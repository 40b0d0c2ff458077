-- A database of format 1. Never edit it. Its checksums were worked out with zlib, from the rules in src/tables/rows.rs.
PRAGMA application_id = 1262830924;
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

UPDATE keelwork_format SET version = 1;
INSERT INTO keelwork_sessions VALUES (
    1, 'ann', 's', x'01010101010101010101010101010101', 3000, CAST('{}' AS BLOB), -1094284996,
    'internal', 'p', 1000, '{"title":"Café"}', 742688499);
INSERT INTO keelwork_commits VALUES
    (4294967296, x'01010101010101010101010101010101', 1000, 1, -1653046671),
    (4294967297, x'02020202020202020202020202020202', 2000, 2, 371114354);
INSERT INTO keelwork_records VALUES
    (4294967297, 500, NULL, 'note', 1, 0, x'', CAST('{ }' AS BLOB), 316149636),
    (4294967298, 2000, 3, 'image', 2, 1, x'8f8cbb7dcf46e0bc7d53265749a6c17d116093a6ba95e442764060c76fd4a86c',
     CAST('[1.0]' AS BLOB), 586426634);
INSERT INTO keelwork_blobs VALUES
    (1, 'ann', x'8f8cbb7dcf46e0bc7d53265749a6c17d116093a6ba95e442764060c76fd4a86c', CAST('png' AS BLOB));
INSERT INTO keelwork_references VALUES (1, 1);
