-- Makes format 2's tables of format 1's.

DROP INDEX keelwork.children, keelwork.waking;
ALTER TABLE keelwork.sessions RENAME metadata TO labels;
ALTER TABLE keelwork.sessions ADD active_at bigint, ADD queue text COLLATE "C";
UPDATE keelwork.sessions SET active_at = updated_at, queue = :default_queue;
ALTER TABLE keelwork.sessions ALTER active_at SET NOT NULL, ALTER queue SET NOT NULL;
CREATE INDEX waking ON keelwork.sessions (queue, wake_at, owner, id) WHERE wake_at IS NOT NULL;

DELETE FROM keelwork.commits USING keelwork.sessions
WHERE session = number AND kind = 'internal' AND commits.revision + :kept_receipts <= sessions.revision;

-- A row for each term that finds a session. The indexes of lists are here and not on `sessions`, where every lease
-- renewal would write to all of them.
CREATE TABLE keelwork.listings (
    session bigint,
    active_at bigint NOT NULL,
    is_internal boolean NOT NULL,
    term bytea,
    owner text COLLATE "C" NOT NULL,
    id text COLLATE "C" NOT NULL,
    PRIMARY KEY (session, term)
);
SELECT count(keelwork.add_listings(sessions)::text) FROM keelwork.sessions;
CREATE INDEX by_name ON keelwork.listings (term, is_internal, owner, id);
CREATE INDEX by_activity ON keelwork.listings (term, is_internal, active_at, owner, id);
CREATE INDEX by_owners_activity ON keelwork.listings (term, is_internal, owner, active_at, id);

-- Whoever may use `sessions` may use the new table alike, so an upgrade takes nobody's access away.
DO $$
DECLARE
    given record;
BEGIN
    FOR given IN
        SELECT privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS role
        FROM pg_catalog.pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
        WHERE oid = 'keelwork.sessions'::regclass
    LOOP
        EXECUTE format('GRANT %s ON keelwork.listings TO %s', given.privilege_type, given.role);
    END LOOP;
END $$;
