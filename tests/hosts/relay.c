// Stands for ssh on Windows: relay PORT WORD... sends the words as a line to a port on loopback, and then relays its streams.
#include <stdlib.h>
#include <string.h>
#include <winsock2.h>

static SOCKET server;

static DWORD WINAPI send_input(void *unused) {
    char block[65536];
    DWORD count;
    while (ReadFile(GetStdHandle(STD_INPUT_HANDLE), block, sizeof block, &count, NULL) && count) send(server, block, count, 0);
    return shutdown(server, SD_SEND);
}

int main(int count, char **words) {
    WSADATA data;
    WSAStartup(MAKEWORD(2, 2), &data);
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(atoi(words[1])), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    server = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(server, (struct sockaddr *)&address, sizeof address)) return 255;
    for (int i = 2; i < count; i++) {
        send(server, words[i], strlen(words[i]), 0);
        send(server, i + 1 < count ? " " : "\n", 1, 0);
    }
    CreateThread(NULL, 0, send_input, NULL, 0, NULL);
    char block[65536];
    DWORD written;
    for (int size; (size = recv(server, block, sizeof block, 0)) > 0;) WriteFile(GetStdHandle(STD_OUTPUT_HANDLE), block, size, &written, NULL);
}
