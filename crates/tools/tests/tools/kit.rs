keelwork_conformance::registry_tests!(keelwork_conformance::rig::Standard::default());
