keelwork_conformance::whole_turn_tests!(keelwork_conformance::rig::Standard::default());
