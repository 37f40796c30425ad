//! The write side: an account that takes deposits.

use std::convert::Infallible;

use cqrs_es::event_sink::EventSink;
use cqrs_es::{Aggregate, DomainEvent};
use serde::{Deserialize, Serialize};

pub const ACCOUNT: &str = "savings";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Account {
    balance: u64,
}

pub struct Deposit(pub u64);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Deposited {
    pub balance: u64,
}

impl DomainEvent for Deposited {
    fn event_type(&self) -> String {
        "Deposited".to_owned()
    }

    fn event_version(&self) -> String {
        "1".to_owned()
    }
}

impl Aggregate for Account {
    const TYPE: &'static str = "account";
    type Command = Deposit;
    type Event = Deposited;
    type Error = Infallible;
    type Services = ();

    async fn handle(
        &mut self,
        Deposit(amount): Deposit,
        (): &(),
        sink: &EventSink<Self>,
    ) -> Result<(), Infallible> {
        sink.write(Deposited { balance: self.balance + amount }, self).await;
        Ok(())
    }

    fn apply(&mut self, event: Deposited) {
        self.balance = event.balance;
    }
}
