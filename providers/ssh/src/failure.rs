//! Why a host cannot be used.

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub enum Failure {
    Unreachable(String),
    /// It hung up before the login, as sshd does past its `MaxStartups`.
    Dropped(String),
    /// It answers, but its key or our credentials are wrong, so waiting is unlikely to help.
    Refused(String),
}

impl Failure {
    pub(super) fn of_bastion(mut self) -> Failure {
        let (Failure::Unreachable(why) | Failure::Dropped(why) | Failure::Refused(why)) = &mut self;
        why.insert_str(0, "at the bastion: ");
        self
    }
}
