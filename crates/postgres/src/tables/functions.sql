-- The functions that the store calls. It puts its own schema's name in place of `keelwork`, and a constant in place of
-- each word after a colon.
--
-- An upgraded schema also keeps format 1's functions, which take other arguments. They now only tell a process of an
-- earlier release that the format is newer.

-- Not now(), which stands still while a transaction waits for a lock.
CREATE OR REPLACE FUNCTION keelwork.clock() RETURNS bigint LANGUAGE sql
RETURN floor(extract(epoch FROM clock_timestamp()) * 1000);

-- Every statement calls this, so a process that outlives an upgrade of the schema stops. The read also holds off a
-- migration, which locks the table, until the statement ends.
CREATE OR REPLACE FUNCTION keelwork.require_format(known integer) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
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
CREATE OR REPLACE FUNCTION keelwork.refer(_session bigint, _owner text, _digests bytea[], _bodies bytea[])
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

-- Digests of what finds a session: its parent, each of its labels, and last a term that every session has.
--
-- A label is taken as the text of its JSON member, since the server's JSON functions refuse \u0000.
CREATE OR REPLACE FUNCTION keelwork.terms(_parent text, _labels text) RETURNS bytea[] LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    json_string CONSTANT text := E'"(?:[^"\\\\]|\\\\.)*"';
    members text[] := ARRAY(SELECT (regexp_matches(_labels, json_string || ':' || json_string, 'g'))[1]);
BEGIN
    RETURN ARRAY(
        SELECT substr(sha256(convert_to(term, 'UTF8')), 1, 16)
        FROM unnest(('parent ' || _parent) || members || 'all'::text) AS term WHERE term IS NOT NULL
    );
END $$;

CREATE OR REPLACE FUNCTION keelwork.add_listings(head keelwork.sessions) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO keelwork.listings
    SELECT DISTINCT head.number, head.active_at, head.kind = 'internal', term, head.owner, head.id
    FROM unnest(keelwork.terms(head.parent, head.labels)) AS term;
END $$;

CREATE OR REPLACE FUNCTION keelwork.create_session(
    _format integer, _owner text, _id text, _incarnation bytea, _kind text, _parent text, _labels text, _state bytea,
    _wake_at bigint, _queue text, _created_at bigint, _active_at bigint,
    _times bigint[], _turns bigint[], _versions integer[], _criticals boolean[], _kinds text[], _blobs bytea[],
    _payloads bytea[], _digests bytea[], _bodies bytea[]
) RETURNS keelwork.sessions LANGUAGE plpgsql AS $$
DECLARE
    head keelwork.sessions;
    _now bigint;
BEGIN
    PERFORM keelwork.require_format(_format);
    -- A rival may take the name between the two statements, and be removed before the next round.
    LOOP
        SELECT * INTO head FROM keelwork.sessions WHERE owner = _owner AND id = _id;
        IF FOUND THEN
            RETURN head;
        END IF;
        _now := keelwork.clock();
        INSERT INTO keelwork.sessions VALUES (
            DEFAULT, _owner, _id, _incarnation, _kind, _parent, _labels, 0, cardinality(_times), _state, _wake_at,
            coalesce(_created_at, _now), _now, coalesce(_active_at, _now), _queue
        ) ON CONFLICT (owner, id) DO NOTHING RETURNING * INTO head;
        EXIT WHEN FOUND;
    END LOOP;
    PERFORM keelwork.add_listings(head);
    PERFORM keelwork.refer(head.number, _owner, _digests, _bodies);
    INSERT INTO keelwork.records
    SELECT head.number, place, at, turn, version, critical, kind, blobs, payload
    FROM unnest(_times, _turns, _versions, _criticals, _kinds, _blobs, _payloads)
        WITH ORDINALITY AS entry (at, turn, version, critical, kind, blobs, payload, place);
    RETURN head;
END $$;

-- The outcome is `committed`, with the receipt's last seq and time, `conflict` or `expired`.
CREATE OR REPLACE FUNCTION keelwork.commit_session(
    _format integer, _owner text, _id text, _incarnation bytea, _expected bigint, _commit bytea, _state bytea,
    _labels text, _active boolean, _wake_at bigint, _queue text, _deadline bigint,
    _turns bigint[], _versions integer[], _criticals boolean[], _kinds text[], _blobs bytea[], _payloads bytea[],
    _digests bytea[], _bodies bytea[],
    OUT outcome text, OUT new_last_seq bigint, OUT committed_at bigint
) LANGUAGE plpgsql AS $$
DECLARE
    head record;
BEGIN
    PERFORM keelwork.require_format(_format);
    SELECT number, kind, revision, last_seq INTO head FROM keelwork.sessions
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
        updated_at = committed_at, labels = coalesce(_labels, labels), queue = coalesce(_queue, queue),
        active_at = CASE WHEN _active THEN committed_at ELSE active_at END
    WHERE number = head.number;

    -- An ordinary step needs neither of these.
    IF head.kind = 'internal' THEN
        DELETE FROM keelwork.commits WHERE session = head.number AND revision = _expected + 1 - :kept_receipts;
    END IF;
    IF _active OR _labels IS NOT NULL THEN
        DELETE FROM keelwork.listings WHERE session = head.number;
        PERFORM keelwork.add_listings(sessions) FROM keelwork.sessions WHERE number = head.number;
    END IF;
    outcome := 'committed';
END $$;

-- Deletes sessions whose rows the caller has locked, and each blob that only they refer to.
CREATE OR REPLACE FUNCTION keelwork.delete_sessions(_sessions bigint[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    held bigint[] := ARRAY(
        SELECT number FROM keelwork.blobs
        WHERE number IN (SELECT blob FROM keelwork.blob_references WHERE session = ANY (_sessions))
        ORDER BY digest FOR UPDATE
    );
BEGIN
    -- Each statement looks afresh, so these see what those who held the locks before have added and removed.
    DELETE FROM keelwork.blob_references WHERE session = ANY (_sessions);
    DELETE FROM keelwork.blobs
    WHERE number = ANY (held) AND NOT EXISTS (SELECT FROM keelwork.blob_references WHERE blob = number);
    DELETE FROM keelwork.records WHERE session = ANY (_sessions);
    DELETE FROM keelwork.commits WHERE session = ANY (_sessions);
    DELETE FROM keelwork.listings WHERE session = ANY (_sessions);
    DELETE FROM keelwork.sessions WHERE number = ANY (_sessions);
END $$;

-- Whether that incarnation is now gone.
CREATE OR REPLACE FUNCTION keelwork.remove_session(
    _format integer, _owner text, _id text, _incarnation bytea, _expected bigint
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    head record;
BEGIN
    PERFORM keelwork.require_format(_format);
    SELECT number, revision INTO head FROM keelwork.sessions
    WHERE owner = _owner AND id = _id AND incarnation = _incarnation FOR UPDATE;
    IF NOT FOUND OR head.revision <> _expected THEN
        RETURN NOT FOUND;
    END IF;
    PERFORM keelwork.delete_sessions(ARRAY[head.number]);
    RETURN true;
END $$;

-- Removes the owner's next sessions from the id _from on, and gives them. It takes few enough that the statement is
-- short: 200, or as many as first hold 20,000 records.
CREATE OR REPLACE FUNCTION keelwork.erase_sessions(_format integer, _owner text, _from text)
RETURNS TABLE (erased_id text, erased_incarnation bytea) LANGUAGE plpgsql AS $$
DECLARE
    head record;
    batch bigint[] := '{}';
    records numeric := 0;
BEGIN
    PERFORM keelwork.require_format(_format);
    FOR head IN
        SELECT number, id, incarnation, last_seq FROM keelwork.sessions
        WHERE owner = _owner AND id >= _from ORDER BY id LIMIT 200 FOR UPDATE
    LOOP
        batch := batch || head.number;
        RETURN QUERY SELECT head.id, head.incarnation;
        records := records + head.last_seq;
        EXIT WHEN records >= 20000;
    END LOOP;
    PERFORM keelwork.delete_sessions(batch);
    IF cardinality(batch) = 0 THEN
        -- A blob is left only if its references were damaged.
        PERFORM FROM keelwork.blobs WHERE owner = _owner ORDER BY digest FOR UPDATE;
        DELETE FROM keelwork.blobs
        WHERE owner = _owner AND NOT EXISTS (SELECT FROM keelwork.blob_references WHERE blob = number);
    END IF;
END $$;

-- Up to _limit records, ending once their payloads reach _bytes. A session that exists gives a row of nulls first.
-- Being stable, it sees one state of the database throughout.
CREATE OR REPLACE FUNCTION keelwork.read_records(
    _format integer, _owner text, _id text, _incarnation bytea, _after bigint, _limit bigint, _bytes bigint
) RETURNS SETOF keelwork.records LANGUAGE plpgsql STABLE AS $$
DECLARE
    head record;
    entry keelwork.records;
    _last bigint;
BEGIN
    PERFORM keelwork.require_format(_format);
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
