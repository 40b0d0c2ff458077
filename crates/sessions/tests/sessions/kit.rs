keelwork_conformance::sessions_tests!(keelwork_conformance::rig::Standard::default());
