//! SOAP calls, their faults, and the login that they need.

use kprov_contract::prelude::*;
use reqwest::Url;
use reqwest::header::{CONTENT_TYPE, COOKIE, SET_COOKIE};
use tokio::sync::Mutex;

use crate::inventory::Inventory;
use crate::trust::Trust;
use crate::xml::{Moref, Node};

const ENVELOPE: &str = r#"<?xml version="1.0" encoding="UTF-8"?><s:Envelope xmlns:s="http://schemas.xmlsoap.org/soap/envelope/" xmlns:xsd="http://www.w3.org/2001/XMLSchema" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"><s:Body>"#;

/// One provider configuration, with its client once that has logged in.
#[derive(Default)]
pub struct Vsphere(pub std::sync::OnceLock<Client>);

impl Vsphere {
    pub fn client(&self) -> Result<&Client> {
        self.0.get().context("the vsphere provider is not configured")
    }
}

pub struct Login {
    pub server: String,
    pub user: String,
    pub password: String,
    pub trust: Trust,
    pub timeout: Duration,
}

/// An error that the server reported.
#[derive(Debug, thiserror::Error)]
#[error("vSphere answered {class}{}{message}{}", if message.is_empty() { "" } else { ": " }, self.hint())]
pub struct Fault {
    pub class: String,
    pub message: String,
    /// The object that it is about.
    pub object: Option<Moref>,
}

impl Fault {
    pub fn new(detail: &Node, message: &str) -> Fault {
        let class = if detail.class.is_empty() { detail.name.trim_end_matches("Fault") } else { &detail.class };
        let reasons = detail.each("faultMessage").map(|reason| reason.str("message"));
        let message = [message].into_iter().chain(reasons).filter(|text| !text.is_empty()).join(" ");
        Fault { class: class.into(), message, object: detail.get("obj").moref() }
    }

    /// From a `LocalizedMethodFault`.
    pub fn localized(error: &Node) -> Fault {
        Fault::new(error.get("fault"), error.str("localizedMessage"))
    }

    fn hint(&self) -> &'static str {
        if self.class == "RestrictedVersion" { " (ESXi's free licence allows no changes through the API)" } else { "" }
    }

    pub fn is(error: &anyhow::Error, class: &str) -> bool {
        error.downcast_ref::<Fault>().is_some_and(|fault| fault.class == class)
    }
}

pub struct Client {
    pub http: reqwest::Client,
    pub url: Url,
    login: Login,
    content: Node,
    /// The session's cookie, or why the server refused the login. Trying again could lock the account.
    cookie: Mutex<Result<String, String>>,
    pub inventory: Mutex<Option<Arc<Inventory>>>,
}

impl Client {
    pub async fn connect(login: Login) -> Result<Client> {
        let server = login.server.trim();
        let url = Url::parse(&if server.contains("://") { server.into() } else { format!("https://{server}") });
        let is_plain = |url: &Url| url.scheme() == "https" && url.username().is_empty() && url.password().is_none();
        let rule = "`vsphere_server` must be a name or an address, with a port if that isn't 443";
        let url = url.ok().filter(is_plain).context(rule)?.join("/sdk")?;
        let (http, cookie) = (login.trust.client()?, Mutex::new(Ok(String::new())));
        let mut client = Client { http, url, login, content: Node::default(), cookie, inventory: Mutex::default() };

        let hello = Moref::new("ServiceInstance", "ServiceInstance").request("RetrieveServiceContent");
        client.content = client.post(&hello, "").await?.0.get("returnval").clone();
        client.log_in("").await?;
        Ok(client)
    }

    /// One of the server's fixed objects, such as `searchIndex`.
    pub fn service(&self, name: &str) -> Moref {
        self.content.get(name).moref().unwrap_or_default()
    }

    pub fn is_vcenter(&self) -> bool {
        self.content.str("about/apiType") == "VirtualCenter"
    }

    /// Names the current login. Views and page tokens end with it.
    pub async fn session(&self) -> Result<String> {
        self.cookie.lock().await.clone().map_err(|refusal| anyhow!(refusal))
    }

    /// Returns the call's result, and logs in again if the session has expired.
    pub async fn call(&self, request: Node) -> Result<Node> {
        let cookie = self.session().await?;
        let (response, _) = match self.post(&request, &cookie).await {
            Err(error) if Fault::is(&error, "NotAuthenticated") => {
                self.post(&request, &self.log_in(&cookie).await?).await?
            }
            other => other?,
        };
        Ok(response.children.into_iter().next().unwrap_or_default())
    }

    /// Calls a method that makes or finds an object.
    pub async fn call_for_object(&self, request: Node) -> Result<Moref> {
        let method = request.name.clone();
        self.call(request).await?.moref().with_context(|| format!("vSphere answered {method} with no object"))
    }

    /// Replaces the `expired` cookie, unless another call already has.
    async fn log_in(&self, expired: &str) -> Result<String> {
        let mut cookie = self.cookie.lock().await;
        if cookie.as_deref() == Ok(expired) {
            let Login { user, password, .. } = &self.login;
            let login = self.service("sessionManager").request("Login");
            let login = login.field("userName", user).field("password", password);
            *cookie = match self.post(&login, "").await {
                Err(error) if Fault::is(&error, "InvalidLogin") => Err(format!(
                    "{} refused the login of {user:?}: the user name or password is wrong",
                    self.url.authority()
                )),
                other => Ok(other.context("cannot log in to vSphere")?.1.context("vSphere's login set no cookie")?),
            };
        }
        cookie.clone().map_err(|refusal| anyhow!(refusal))
    }

    /// The response, and the session cookie if it sets one.
    async fn post(&self, request: &Node, cookie: &str) -> Result<(Node, Option<String>)> {
        let mut body = format!("{ENVELOPE}<{} xmlns=\"urn:vim25\">", request.name);
        request.children.iter().try_for_each(|argument| argument.write(&mut body))?;
        body += &format!("</{}></s:Body></s:Envelope>", request.name);

        // Only a call that changes nothing may be sent again when its answer is lost.
        let mut retries =
            if request.name.starts_with("Find") || request.name == "RetrievePropertiesEx" { 3 } else { 0 };
        let (status, new_cookie, text) = loop {
            match self.send(&body, cookie).await {
                Ok((status, ..)) if matches!(status.as_u16(), 502..=504) && retries > 0 => {}
                Err(_) if retries > 0 => {}
                outcome => break outcome.map_err(|error| self.explain(error))?,
            }
            retries -= 1;
            tokio::time::sleep(Duration::from_millis(2000 >> retries)).await;
        };

        let envelope = Node::parse(&text).unwrap_or_default();
        let response =
            envelope.children.into_iter().find(|part| part.name == "Body").and_then(|mut body| body.children.pop());
        let Some(response) = response else { bail!("{} answered {status}, and not as vSphere's API does", self.url) };
        if response.name == "Fault" {
            let unknown = Node::new("an error");
            bail!(Fault::new(response.get("detail").children.first().unwrap_or(&unknown), response.str("faultstring")));
        }
        ensure!(status.is_success(), "{} answered {status}", self.url);
        // A read that isn't allowed still succeeds, with the fault in place of each property.
        if let Some(missing) =
            response.get("returnval").each("objects").find_map(|object| object.each("missingSet").next())
        {
            bail!(Fault::localized(missing.get("fault")));
        }
        Ok((response, new_cookie))
    }

    async fn send(&self, body: &str, cookie: &str) -> reqwest::Result<(reqwest::StatusCode, Option<String>, String)> {
        let mut request = self.http.post(self.url.clone()).timeout(self.login.timeout);
        if !cookie.is_empty() {
            request = request.header(COOKIE, cookie);
        }
        let request = request.header(CONTENT_TYPE, "text/xml; charset=utf-8").header("SOAPAction", "urn:vim25/6.5");
        let response = request.body(body.to_owned()).send().await?;
        let mut cookies =
            response.headers().get_all(SET_COOKIE).iter().filter_map(|header| header.to_str().ok()?.split(';').next());
        let cookie = cookies.find(|cookie| cookie.starts_with("vmware_soap_session=")).map(String::from);
        Ok((response.status(), cookie, response.text().await?))
    }

    fn explain(&self, error: reqwest::Error) -> anyhow::Error {
        let (server, error) = (self.url.authority(), anyhow::Error::from(error));
        let cause = error.root_cause().to_string();
        let remedy = "give the provider its `ca_file` or `thumbprint`";
        match cause.contains("certificate") {
            true => anyhow!("the certificate of {server} is not trusted ({cause}); {remedy}"),
            false => anyhow!("cannot reach vSphere at {server}: {cause}"),
        }
    }
}
