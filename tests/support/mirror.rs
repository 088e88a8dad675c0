//! A mirror of programs on loopback, which notes what it is asked for.

use std::sync::Mutex;

use super::*;

/// Serves the project's folder `mirror`. Returns its URL, and a way to take the names of the files asked for so far.
pub fn serve_mirror(project: &Project) -> (String, impl Fn() -> Vec<String> + use<>) {
    let (listener, root) = (TcpListener::bind("127.0.0.1:0").unwrap(), project.path("mirror"));
    let (url, asked) = (format!("http://{}", listener.local_addr().unwrap()), Arc::new(Mutex::new(Vec::new())));
    let log = asked.clone();
    accept_all(listener, move |mut stream| {
        let head = read_head(BufReader::new(&stream));
        let path = &head[0].split(' ').nth(1).unwrap()[1..];
        log.lock().unwrap().push(path.rsplit('/').next().unwrap().to_owned());
        let (status, body) = fs::read(root.join(path)).map_or((404, Vec::new()), |body| (200, body));
        write!(stream, "HTTP/1.1 {status} \r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len()).unwrap();
        stream.write_all(&body).unwrap();
    });
    (url, move || Vec::from_iter(std::collections::BTreeSet::from_iter(asked.lock().unwrap().drain(..))))
}
