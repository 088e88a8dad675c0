//! What the tests' own servers share.

use super::libraries::*;

/// Gives each connection a thread, for as long as the tests run.
pub fn accept_all<T>(listener: TcpListener, serve: impl Fn(TcpStream) -> T + Send + Sync + 'static) {
    let serve = Arc::new(serve);
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let serve = serve.clone();
            std::thread::spawn(move || drop(serve(stream)));
        }
    });
}

/// The lines before a message's body.
pub fn read_head(reader: impl BufRead) -> Vec<String> {
    reader.lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect()
}

pub fn reply(status: u16, body: &str) -> String {
    format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len())
}

/// Joins each client to the server until either hangs up. `passes` is asked before each chunk from the server, with
/// the numbers of the connection and the chunk, and may hold the chunk up or cut the connection.
pub fn relay(listener: TcpListener, server: String, passes: impl Fn(usize, usize) -> bool + Send + Sync + 'static) {
    let passes = Arc::new(passes);
    std::thread::spawn(move || {
        for (connection, client) in listener.incoming().flatten().enumerate() {
            let (server, passes) = (TcpStream::connect(&server).unwrap(), passes.clone());
            let (from, to) = (client.try_clone().unwrap(), server.try_clone().unwrap());
            std::thread::spawn(move || pump(from, to, |_| true));
            std::thread::spawn(move || pump(server, client, |chunk| passes(connection, chunk)));
        }
    });
}

fn pump(mut from: TcpStream, mut to: TcpStream, passes: impl Fn(usize) -> bool) {
    let mut buffer = vec![0; 1 << 16];
    let _ = to.set_nodelay(true);
    for chunk in 0.. {
        let Ok(length @ 1..) = from.read(&mut buffer) else { break };
        if !passes(chunk) || to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    let _ = to.shutdown(Shutdown::Both);
}
