//! HTTP addresses, reading a reply without trusting its length, and saying why a request failed.

use reqwest::{Response, Url};

/// `host:port`, or a URL.
pub fn http_address(text: &str) -> Result<Url, String> {
    let url = if text.contains("://") { text.parse() } else { format!("http://{text}").parse() };
    match url {
        Ok::<Url, _>(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        Ok(_) => Err("it must be host:port, or a URL that starts with http or https".into()),
        Err(error) => Err(error.to_string()),
    }
}

/// What went wrong, without the layers above it or the URL, which may hold a secret.
pub fn root_cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |e| e.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}

pub async fn read_body(mut response: Response, most_mib: usize) -> Result<Vec<u8>, String> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(root_cause)? {
        if body.len() + chunk.len() > most_mib << 20 {
            return Err(format!("the reply is larger than {most_mib} MiB"));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_body_is_read_up_to_the_limit() {
        let reply = |len| http::Response::new(vec![b'x'; len]).into();
        assert_eq!(read_body(reply(1 << 20), 1).await.unwrap().len(), 1 << 20);
        assert!(read_body(reply((1 << 20) + 1), 1).await.unwrap_err().contains("1 MiB"));
    }
}
