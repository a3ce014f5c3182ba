//! The drivers: the ways in which a change can be made.
//!
//! The rest of the product asks a [`Driver`] what it does, and never which one it is.

use serde::{Deserialize, Serialize};

/// A driver's name in the playbook.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Default, Serialize, Deserialize)]
#[derive(strum::Display, strum::IntoStaticStr, strum::EnumIter)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum DriverKind {
    #[default]
    Api,
    Terraform,
    External,
}

/// How a driver begins a change. Whichever it is, the live cluster says when the change has been made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// ekslift calls EKS or Kubernetes.
    CallApi,
    /// ekslift edits the value's place in the user's code.
    EditCode,
    /// ekslift says what to change, and waits.
    AskOwner,
}

/// All that checks, plans, the state machine and reports need to know of a driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Driver {
    pub kind: DriverKind,
    pub method: Method,
    /// The run plans and applies the Terraform root.
    pub runs_terraform: bool,
    /// The change is made with the run's own credentials, which therefore need the right to make it.
    pub needs_write_access: bool,
    /// What a report calls it.
    pub title: &'static str,
    /// What a plan adds to each step that it makes.
    pub step_note: Option<&'static str>,
}

impl Driver {
    pub fn of(kind: DriverKind) -> Self {
        match kind {
            DriverKind::Api => Self {
                kind,
                method: Method::CallApi,
                runs_terraform: false,
                needs_write_access: true,
                title: "AWS and Kubernetes APIs",
                step_note: None,
            },
            DriverKind::Terraform => Self {
                kind,
                method: Method::EditCode,
                runs_terraform: true,
                needs_write_access: true,
                title: "Terraform",
                step_note: Some("through Terraform"),
            },
            DriverKind::External => Self {
                kind,
                method: Method::AskOwner,
                runs_terraform: false,
                needs_write_access: false,
                title: "An outside pipeline",
                step_note: Some("you make this change when the run asks"),
            },
        }
    }

    pub fn calls_api(self) -> bool {
        self.method == Method::CallApi
    }

    pub fn edits_code(self) -> bool {
        self.method == Method::EditCode
    }
}
