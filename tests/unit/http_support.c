#include "http_support.h"

#include <sys/socket.h>

int connect_to(const struct http_service *service)
{
    int ends[2];
    make_socket_pair(ends, KIB(32));
    http_serve(service, stream_new_socket(ends[1]));
    return ends[0];
}

void require_refusal(int fd, int status, const char *phrase, const char *message)
{
    cleanup_free char *body = xasprintf("{\"code\":%d,\"message\":\"%s\"}", status, message);
    cleanup_free char *reply = xasprintf(
        "HTTP/1.1 %d %s\r\nContent-Type: application/json\r\nContent-Length: %zu\r\nConnection: close\r\n\r\n%s",
        status, phrase, strlen(body), body);
    require_received(fd, reply);
    require_closed(fd);
    close(fd);
}

void send_until_blocked(int fd, size_t *sent, size_t total)
{
    cleanup_buf struct buf piece = {0};
    for (ssize_t size = 1; size > 0 && *sent < total; *sent += (size_t)MAX(size, 0)) {
        settle();
        buf_clear(&piece);
        pattern_append(&piece, *sent, MIN(total - *sent, KIB(32)));
        size = send(fd, buf_data(&piece), piece.size, 0);
        require(size >= 0 || errno == EAGAIN);
    }
}

void receive_pattern(int to, int from, size_t sent, size_t total)
{
    cleanup_buf struct buf piece = {0};
    for (size_t received = 0; received < total; received += piece.size) {
        if (from >= 0)
            send_until_blocked(from, &sent, total);
        buf_clear(&piece);
        run_until(receive_some(to, &piece) || piece.size > 0);
        require(piece.size > 0 && received + piece.size <= total);
        require(pattern_follows(buf_data(&piece), received, piece.size));
    }
}
