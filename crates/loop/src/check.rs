//! Refusing, before it is stored, input that its model could not be given.

use std::sync::Arc;

use keelwork_core::hook::AdmissionRequest;
use keelwork_core::hosted::HostedTools;
use keelwork_core::model::{Model, ModelChoice, ModelProfile, ModelSettings};
use keelwork_core::{Result, plugin::Ports, sessions::Input};

use crate::{Loop, owner_model};

impl Loop {
    pub(crate) fn check_input(&self, request: &AdmissionRequest, ports: &Ports) -> Result<()> {
        let Input::Message(message) = &request.input else { return Ok(()) };
        let mut settings = request.settings.model.clone();
        let owners = owner_model::model_of(&request.model, &*self.model, &mut settings)?;
        let model = owners.as_ref().or(ports.get::<dyn Model>()).unwrap_or(&self.model);
        let (name, profile) = named_profile(&**model, &settings);
        profile.media.check(&name, message)?;
        let hosted = HostedTools::new(request.settings.hosted_tools.iter().copied(), &self.options.web_search);
        profile.hosted.check(&name, &hosted)
    }
}

/// What is known of the model that `settings` choose, with a name for it in an error.
pub(crate) fn named_profile(model: &dyn Model, settings: &ModelSettings) -> (Arc<str>, ModelProfile) {
    let profile = model.profile(settings.model.as_ref().unwrap_or(&ModelChoice::General));
    (profile.name.clone().unwrap_or_else(|| "the model".into()), profile)
}
