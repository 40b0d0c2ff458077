-- `is_converted` is 0 from the migration of format 1 until its sessions' contents have been converted too.
CREATE TABLE keelwork_format (version INTEGER NOT NULL, is_converted INTEGER NOT NULL) STRICT;
INSERT INTO keelwork_format VALUES (2, 1);

-- What never changes of a session. `padding` gives every row the same size.
CREATE TABLE keelwork_sessions (
    number INTEGER PRIMARY KEY,
    owner TEXT NOT NULL,
    id TEXT NOT NULL,
    incarnation BLOB NOT NULL,
    created_at INTEGER NOT NULL,
    sum BLOB NOT NULL,
    padding BLOB NOT NULL
) STRICT;

-- A session's last row here gives its revision. Revision 0 is its creation, and has the incarnation for an id.
CREATE TABLE keelwork_commits (
    place INTEGER PRIMARY KEY, -- session number << 32 | revision
    id BLOB NOT NULL,
    at INTEGER NOT NULL,
    last_seq INTEGER NOT NULL,
    sum INTEGER NOT NULL
) STRICT;

-- Each session's records and then its head, cut into rows of one size. The offsets give each integer one size.
-- Up to 16 empty rows lie just before the head, and keep room for the next records.
CREATE TABLE keelwork_pieces (
    session INTEGER NOT NULL, -- 2^32 + session number
    slot INTEGER NOT NULL, -- 2^46 + (seq << 8 | index of the piece); the head's seq is 2^32
    used INTEGER NOT NULL, -- 256 + how many of the bytes count; none, if the value is in keelwork_long_values
    bytes BLOB NOT NULL,
    PRIMARY KEY (session, slot)
) STRICT, WITHOUT ROWID;

-- Here and in keelwork_blobs, `padding` is a page of zeros, which pushes the later columns into overflow pages.
CREATE TABLE keelwork_long_values (
    session INTEGER NOT NULL,
    slot INTEGER NOT NULL,
    padding BLOB NOT NULL,
    bytes BLOB NOT NULL,
    UNIQUE (session, slot)
) STRICT;

CREATE TABLE keelwork_blobs (
    number INTEGER PRIMARY KEY,
    padding BLOB NOT NULL,
    key BLOB NOT NULL, -- its entry in keelwork_keys
    bytes BLOB NOT NULL
) STRICT;

CREATE TABLE keelwork_references (
    session INTEGER NOT NULL,
    blob INTEGER NOT NULL,
    PRIMARY KEY (session, blob)
) STRICT, WITHOUT ROWID;
CREATE INDEX keelwork_referrers ON keelwork_references (blob);

-- Sessions that are gone, and whose pieces, commits and references are still to be deleted.
CREATE TABLE keelwork_removed (number INTEGER PRIMARY KEY) STRICT;

-- Every index. A key is padded with zeros to the width of the first table that it fits.
-- `target` is 2^32 + the number of a session or a blob.
CREATE TABLE keelwork_keys_64 (key BLOB PRIMARY KEY, target INTEGER NOT NULL) STRICT, WITHOUT ROWID;
CREATE TABLE keelwork_keys_128 (key BLOB PRIMARY KEY, target INTEGER NOT NULL) STRICT, WITHOUT ROWID;
CREATE TABLE keelwork_keys_256 (key BLOB PRIMARY KEY, target INTEGER NOT NULL) STRICT, WITHOUT ROWID;
CREATE TABLE keelwork_keys_800 (key BLOB PRIMARY KEY, target INTEGER NOT NULL) STRICT, WITHOUT ROWID;
CREATE VIEW keelwork_keys AS
    SELECT * FROM keelwork_keys_64 UNION ALL SELECT * FROM keelwork_keys_128
    UNION ALL SELECT * FROM keelwork_keys_256 UNION ALL SELECT * FROM keelwork_keys_800;

-- The views below are for people. The store reads none of them.
CREATE VIEW keelwork_values AS
SELECT session, seq, substr(text, 9, instr(text, char(10)) - 9) AS fields, substr(text, instr(text, char(10)) + 1) AS body
FROM (
    SELECT number AS session, (slot - (1 << 46)) >> 8 AS seq, coalesce(
        (SELECT CAST(bytes AS TEXT) FROM keelwork_long_values WHERE session = p.session AND slot = p.slot),
        (SELECT group_concat(CAST(substr(bytes, 1, used - 256) AS TEXT), '') FROM keelwork_pieces
         WHERE session = p.session AND slot BETWEEN p.slot AND p.slot + 255)
    ) AS text
    FROM keelwork_sessions JOIN keelwork_pieces AS p ON session = (1 << 32) + number WHERE slot & 255 = 0
);

CREATE VIEW keelwork_heads AS SELECT session, fields, body AS state FROM keelwork_values WHERE seq = 1 << 32;

CREATE VIEW keelwork_records AS
SELECT session, seq, session << 32 | seq AS place, json_extract(fields, '$[0]') AS at,
    json_extract(fields, '$[1]') AS turn, json_extract(fields, '$[2]') AS kind, json_extract(fields, '$[3]') AS version,
    json_extract(fields, '$[4]') AS critical, body AS payload
FROM keelwork_values WHERE seq < 1 << 32;
