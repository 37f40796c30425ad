//! The ordinary work that a stop has not finished.

use std::fmt;

use crate::registry::{Holder, MOST_NAMED, Site, Waiting};

/// It names the oldest few requests, and the oldest few lines that admitted or spawned other work.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Abandoned {
    requests: Vec<Waiting>,
    /// Each has the number of permits and tasks that came from it.
    sites: Vec<(Site, u64)>,
    pub(super) has_unnamed: bool,
}

impl Abandoned {
    /// It asks the holders to describe themselves, so it must not be called under a lock.
    pub(super) fn among(mut holders: Vec<&Holder>) -> Self {
        holders.sort_by_key(|holder| holder.origin.at);
        let mut abandoned = Self::default();
        for Holder { origin, describer } in holders {
            match describer.as_ref().and_then(|it| it.upgrade()?.describe()) {
                Some(request) => abandoned.add_request(request),
                None => abandoned.add_site(origin.site),
            }
        }
        abandoned
    }

    pub(super) fn add_request(&mut self, request: Waiting) {
        if !request.waits_for_its_client() {
            self.has_unnamed |= !Waiting::add_to(&mut self.requests, &[request]);
        }
    }

    /// Adds the requests of `other`, but not its permits and tasks.
    pub(super) fn add_requests_of(&mut self, other: &Self) {
        let had_room = Waiting::add_to(&mut self.requests, &other.requests);
        self.has_unnamed |= !had_room || (other.has_unnamed && other.requests.len() == MOST_NAMED);
    }

    fn add_site(&mut self, site: Site) {
        if let Some((_, count)) = self.sites.iter_mut().find(|(known, _)| *known == site) {
            *count += 1;
        } else if self.sites.len() < MOST_NAMED {
            self.sites.push((site, 1));
        } else {
            self.has_unnamed = true;
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.requests.is_empty() && self.sites.is_empty() && !self.has_unnamed
    }

    pub(super) fn names(&self, request: &Waiting) -> bool {
        self.requests.iter().any(|named| named.is_same_request(request))
    }
}

impl fmt::Display for Abandoned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let requests = self.requests.iter().map(Waiting::to_string);
        let sites = self.sites.iter().map(|(site, count)| match count {
            1 => format!("a task or permit from {site}"),
            _ => format!("{count} tasks or permits from {site}"),
        });
        let more = self.has_unnamed.then(|| "more that is not named".to_owned());
        f.write_str(&Vec::from_iter(requests.chain(sites).chain(more)).join(", "))
    }
}
