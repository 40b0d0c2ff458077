-- The tables of format 1, which `format-2.sql` then alters. Times are milliseconds since 1970.

CREATE TABLE keelwork.format (version integer NOT NULL);
INSERT INTO keelwork.format VALUES (1);

-- A session's row is its head, and its lock. The spare room lets an update stay on its page.
CREATE TABLE keelwork.sessions (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    owner text COLLATE "C" NOT NULL,
    id text COLLATE "C" NOT NULL,
    incarnation bytea NOT NULL,
    kind text NOT NULL,
    parent text COLLATE "C",
    metadata text NOT NULL, -- JSON, as text because jsonb refuses \u0000
    revision bigint NOT NULL,
    last_seq bigint NOT NULL,
    state bytea NOT NULL,
    wake_at bigint,
    created_at bigint NOT NULL,
    updated_at bigint NOT NULL,
    UNIQUE (owner, id)
) WITH (fillfactor = 70);
CREATE INDEX children ON keelwork.sessions (owner, parent, id) WHERE parent IS NOT NULL;
CREATE INDEX waking ON keelwork.sessions (wake_at) WHERE wake_at IS NOT NULL;

CREATE TABLE keelwork.commits (
    session bigint,
    revision bigint,
    last_seq bigint NOT NULL,
    at bigint NOT NULL,
    id bytea NOT NULL,
    PRIMARY KEY (session, revision)
);

CREATE TABLE keelwork.records (
    session bigint,
    seq bigint,
    at bigint NOT NULL,
    turn bigint,
    version integer NOT NULL,
    critical boolean NOT NULL,
    kind text NOT NULL,
    blobs bytea NOT NULL, -- digests of 32 bytes, end to end
    payload bytea NOT NULL,
    PRIMARY KEY (session, seq)
);

CREATE TABLE keelwork.blobs (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    owner text COLLATE "C" NOT NULL,
    digest bytea NOT NULL,
    bytes bytea NOT NULL,
    UNIQUE (owner, digest)
);

CREATE TABLE keelwork.blob_references (
    session bigint,
    blob bigint REFERENCES keelwork.blobs,
    PRIMARY KEY (session, blob)
);
CREATE INDEX referrers ON keelwork.blob_references (blob);
