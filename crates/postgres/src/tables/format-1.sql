-- The store puts its own schema's name in place of `keelwork`. Times are milliseconds since 1970.

CREATE TABLE keelwork.format (version integer NOT NULL);
INSERT INTO keelwork.format VALUES (0);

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

-- Not now(), which stands still while a transaction waits for a lock.
CREATE FUNCTION keelwork.clock() RETURNS bigint LANGUAGE sql
RETURN floor(extract(epoch FROM clock_timestamp()) * 1000);

-- Every statement calls this, so a process that outlives an upgrade of the schema stops. The read also holds off a
-- migration, which locks the table, until the statement ends.
CREATE FUNCTION keelwork.require_format(known integer) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
DECLARE
    stored integer := (SELECT version FROM keelwork.format);
BEGIN
    IF stored > known THEN
        RAISE 'the format is newer' USING ERRCODE = 'KW001', DETAIL = stored;
    END IF;
    RETURN true;
END $$;

-- Makes a session refer to blobs, storing those that are new. A body is null where none was supplied.
--
-- The share lock keeps a removal from deleting a blob before the reference is committed. Digests come sorted, and a
-- removal locks in the same order, so that they cannot deadlock.
CREATE FUNCTION keelwork.refer(_session bigint, _owner text, _digests bytea[], _bodies bytea[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _digest bytea;
    _body bytea;
    _blob bigint;
BEGIN
    FOR _digest, _body IN SELECT * FROM unnest(_digests, _bodies) LOOP
        LOOP
            SELECT number INTO _blob FROM keelwork.blobs WHERE owner = _owner AND digest = _digest FOR KEY SHARE;
            EXIT WHEN FOUND;
            IF _body IS NULL THEN
                RAISE 'a blob is missing' USING ERRCODE = 'KW002', DETAIL = encode(_digest, 'hex');
            END IF;
            INSERT INTO keelwork.blobs (owner, digest, bytes) VALUES (_owner, _digest, _body)
            ON CONFLICT (owner, digest) DO NOTHING RETURNING number INTO _blob;
            EXIT WHEN FOUND;
        END LOOP;
        INSERT INTO keelwork.blob_references VALUES (_session, _blob) ON CONFLICT DO NOTHING;
    END LOOP;
END $$;

CREATE FUNCTION keelwork.create_session(
    _owner text, _id text, _incarnation bytea, _kind text, _parent text, _metadata text, _wake_at bigint,
    _times bigint[], _turns bigint[], _versions integer[], _criticals boolean[], _kinds text[], _blobs bytea[],
    _payloads bytea[], _digests bytea[], _bodies bytea[]
) RETURNS keelwork.sessions LANGUAGE plpgsql AS $$
DECLARE
    head keelwork.sessions;
    _now bigint;
BEGIN
    PERFORM keelwork.require_format(1);
    -- A rival may take the name between the two statements, and be removed before the next round.
    LOOP
        SELECT * INTO head FROM keelwork.sessions WHERE owner = _owner AND id = _id;
        IF FOUND THEN
            RETURN head;
        END IF;
        _now := keelwork.clock();
        INSERT INTO keelwork.sessions VALUES (
            DEFAULT, _owner, _id, _incarnation, _kind, _parent, _metadata, 0, cardinality(_times), '', _wake_at,
            _now, _now
        ) ON CONFLICT (owner, id) DO NOTHING RETURNING * INTO head;
        EXIT WHEN FOUND;
    END LOOP;
    PERFORM keelwork.refer(head.number, _owner, _digests, _bodies);
    INSERT INTO keelwork.records
    SELECT head.number, place, at, turn, version, critical, kind, blobs, payload
    FROM unnest(_times, _turns, _versions, _criticals, _kinds, _blobs, _payloads)
        WITH ORDINALITY AS entry (at, turn, version, critical, kind, blobs, payload, place);
    RETURN head;
END $$;

-- The outcome is `committed`, with the receipt's last seq and time, `conflict` or `expired`.
CREATE FUNCTION keelwork.commit_session(
    _owner text, _id text, _incarnation bytea, _expected bigint, _commit bytea, _state bytea, _wake_at bigint,
    _deadline bigint, _turns bigint[], _versions integer[], _criticals boolean[], _kinds text[], _blobs bytea[],
    _payloads bytea[], _digests bytea[], _bodies bytea[],
    OUT outcome text, OUT new_last_seq bigint, OUT committed_at bigint
) LANGUAGE plpgsql AS $$
DECLARE
    head record;
BEGIN
    PERFORM keelwork.require_format(1);
    SELECT number, revision, last_seq INTO head FROM keelwork.sessions
    WHERE owner = _owner AND id = _id AND incarnation = _incarnation FOR NO KEY UPDATE;
    IF NOT FOUND OR head.revision < _expected THEN
        outcome := 'conflict';
        RETURN;
    ELSIF head.revision > _expected THEN
        SELECT last_seq, at INTO new_last_seq, committed_at FROM keelwork.commits
        WHERE session = head.number AND revision = _expected + 1 AND id = _commit;
        outcome := CASE WHEN FOUND THEN 'committed' ELSE 'conflict' END;
        RETURN;
    END IF;

    committed_at := keelwork.clock();
    IF committed_at >= _deadline THEN
        outcome := 'expired';
        RETURN;
    END IF;
    IF cardinality(_digests) > 0 THEN
        PERFORM keelwork.refer(head.number, _owner, _digests, _bodies);
        -- That may have waited for a lock, and it has written, so only an error can undo it.
        committed_at := keelwork.clock();
        IF committed_at >= _deadline THEN
            RAISE 'the deadline has passed' USING ERRCODE = 'KW003';
        END IF;
    END IF;

    new_last_seq := head.last_seq + cardinality(_kinds);
    INSERT INTO keelwork.records
    SELECT head.number, head.last_seq + place, committed_at, turn, version, critical, kind, blobs, payload
    FROM unnest(_turns, _versions, _criticals, _kinds, _blobs, _payloads)
        WITH ORDINALITY AS entry (turn, version, critical, kind, blobs, payload, place);
    INSERT INTO keelwork.commits VALUES (head.number, _expected + 1, new_last_seq, committed_at, _commit);
    UPDATE keelwork.sessions
    SET revision = _expected + 1, last_seq = new_last_seq, state = coalesce(_state, state), wake_at = _wake_at,
        updated_at = committed_at
    WHERE number = head.number;
    outcome := 'committed';
END $$;

-- Whether that incarnation is now gone.
CREATE FUNCTION keelwork.remove_session(_owner text, _id text, _incarnation bytea, _expected bigint)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    head record;
    held bigint[];
BEGIN
    PERFORM keelwork.require_format(1);
    SELECT number, revision INTO head FROM keelwork.sessions
    WHERE owner = _owner AND id = _id AND incarnation = _incarnation FOR UPDATE;
    IF NOT FOUND OR head.revision <> _expected THEN
        RETURN NOT FOUND;
    END IF;
    held := ARRAY(
        SELECT number FROM keelwork.blobs
        WHERE number IN (SELECT blob FROM keelwork.blob_references WHERE session = head.number)
        ORDER BY digest FOR UPDATE
    );
    -- Each statement looks afresh, so these see what those who held the locks before have added and removed.
    DELETE FROM keelwork.blob_references WHERE session = head.number;
    DELETE FROM keelwork.blobs
    WHERE number = ANY (held) AND NOT EXISTS (SELECT FROM keelwork.blob_references WHERE blob = number);
    DELETE FROM keelwork.records WHERE session = head.number;
    DELETE FROM keelwork.commits WHERE session = head.number;
    DELETE FROM keelwork.sessions WHERE number = head.number;
    RETURN true;
END $$;

-- Up to _limit records, ending once their payloads reach _bytes. A session that exists gives a row of nulls first.
-- Being stable, it sees one state of the database throughout.
CREATE FUNCTION keelwork.read_records(
    _owner text, _id text, _incarnation bytea, _after bigint, _limit bigint, _bytes bigint
) RETURNS SETOF keelwork.records LANGUAGE plpgsql STABLE AS $$
DECLARE
    head record;
    entry keelwork.records;
    _last bigint;
BEGIN
    PERFORM keelwork.require_format(1);
    SELECT number, last_seq INTO head FROM keelwork.sessions
    WHERE owner = _owner AND id = _id AND incarnation = coalesce(_incarnation, incarnation);
    IF NOT FOUND THEN
        RETURN;
    END IF;
    RETURN NEXT entry;
    _last := _after + least(_limit, head.last_seq - _after);
    FOR entry IN
        SELECT * FROM keelwork.records WHERE session = head.number AND seq > _after AND seq <= _last ORDER BY seq
    LOOP
        EXIT WHEN entry.seq <> _after + 1;
        RETURN NEXT entry;
        _after := entry.seq;
        _bytes := _bytes - octet_length(entry.payload);
        IF _bytes <= 0 THEN
            RETURN;
        END IF;
    END LOOP;
    IF _after < _last THEN
        RAISE data_corrupted USING MESSAGE = format('record %s of session `%s` is missing', _after + 1, _id);
    END IF;
END $$;
