// Usage: queries ROWS SEED. A spread of SQL on a database in memory; prints a checksum of the answers.
#include <stdio.h>
#include <stdlib.h>

typedef struct sqlite3 sqlite3;
int sqlite3_open(const char *path, sqlite3 **database);
int sqlite3_exec(sqlite3 *, const char *, int (*row)(void *, int, char **, char **), void *, char **);

static sqlite3 *database;
static unsigned long checksum;

static int on_row(void *unused, int count, char **values, char **names) {
    for (int i = 0; i < count; i++)
        for (const char *c = values[i]; c && *c; c++) checksum = checksum * 31 + *c;
    return 0;
}

#define SQL(...)                                                  \
    do {                                                          \
        char text[512], *error;                                   \
        snprintf(text, sizeof text, __VA_ARGS__);                 \
        if (sqlite3_exec(database, text, on_row, NULL, &error)) { \
            fprintf(stderr, "%s: %s\n", text, error);             \
            exit(1);                                              \
        }                                                         \
    } while (0)

int main(int argc, char **argv) {
    int rows = atoi(argv[1]), people = rows / 10;
    srand(atoi(argv[2]));
    sqlite3_open(":memory:", &database);
    SQL("CREATE TABLE people(id INTEGER PRIMARY KEY, name TEXT, town INT);"
        "CREATE TABLE orders(id INTEGER PRIMARY KEY, person INT, price INT, note TEXT);"
        "CREATE INDEX by_person ON orders(person); BEGIN");
    for (int i = 0; i < people; i++) SQL("INSERT INTO people VALUES(%d, 'n%x', %d)", i, rand(), i % 97);
    for (int i = 0; i < rows; i++) {
        int person = rand() % people, price = rand() % 1000;
        SQL("INSERT INTO orders VALUES(%d, %d, %d, 'note %d')", i, person, price, rand());
    }
    SQL("COMMIT; CREATE INDEX by_note ON orders(note)");
    for (int i = 0; i < people; i++)
        SQL("SELECT name, sum(price) FROM people JOIN orders ON person = people.id"
            " WHERE people.id = %d", rand() % people);
    for (int i = 0; i < 5; i++) {
        SQL("SELECT town, count(*), max(price) FROM orders JOIN people ON person = people.id"
            " WHERE price > %d GROUP BY town ORDER BY 2, 1", rand() % 500);
        SQL("SELECT count(*) FROM orders WHERE note LIKE '%%%d%%'", rand() % 100);
        SQL("SELECT id FROM orders ORDER BY price * %d %% 1009, id LIMIT 100", 1 + rand() % 100);
        SQL("UPDATE orders SET price = price + 1, note = note || 'x' WHERE id %% 20 = %d", i);
        SQL("DELETE FROM orders WHERE price %% 50 = %d", i);
    }
    printf("%lx\n", checksum);
}
