/* Reads an 8x8 binary PGM image from standard input, and prints the digit that it shows. */
#include <stdint.h>
#include <stdio.h>

#include "digits.h"

int main(void) {
    uint8_t pixels[64];
    int8_t image[64], scores[10];
    if (scanf("P5 8 8 255%*c") != 0 || fread(pixels, 1, 64, stdin) != 64 || getchar() != EOF) {
        fputs("expected an 8x8 binary PGM image on standard input\n", stderr);
        return 1;
    }
    for (int i = 0; i < 64; i++) image[i] = (int8_t)(pixels[i] - 128);

    digits_session *session = NULL;
    int status = digits_create(NULL, &session);
    if (status == 0) status = digits_run(session, (const void *[]){image}, (void *[]){scores});
    if (status != 0) {
        fprintf(stderr, "%s: %s\n", digits_status_text(status), digits_last_error(session));
        return 1;
    }
    digits_destroy(session);

    int best = 0;
    for (int i = 1; i < 10; i++) best = scores[i] > scores[best] ? i : best;
    printf("%d\n", best);
    return 0;
}
