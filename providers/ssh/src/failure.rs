//! Why a host cannot be used.

#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Unreachable(String),
    /// It hung up before the login, as sshd does past its `MaxStartups`.
    #[error("{0}")]
    Dropped(String),
    /// It answers, but its key or our credentials are wrong, so waiting is unlikely to help.
    #[error("{0}")]
    Refused(String),
}

impl Failure {
    pub(super) fn of_bastion(mut self) -> Failure {
        let (Failure::Unreachable(why) | Failure::Dropped(why) | Failure::Refused(why)) = &mut self;
        why.insert_str(0, "at the bastion: ");
        self
    }
}
