// A name service that stands in for LDAP. It has the user tester, whose entries are too large for a first try.
#include <errno.h>
#include <grp.h>
#include <nss.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>

enum { ID = 70001, PRIMARY = 70002, FIRST_GROUP = 71000, GROUPS = 100, ENTRY_SIZE = 100000 };

static enum nss_status name(int found, char *buffer, size_t size, int *error) {
  if (!found) return NSS_STATUS_NOTFOUND;
  if (size < ENTRY_SIZE) {
    *error = ERANGE;
    return NSS_STATUS_TRYAGAIN;
  }
  strcpy(buffer, "tester");
  return NSS_STATUS_SUCCESS;
}

enum nss_status _nss_directory_getpwuid_r(uid_t id, struct passwd *out, char *buffer, size_t size, int *error) {
  *out = (struct passwd){buffer, "x", ID, PRIMARY, "", "/", "/bin/sh"};
  return name(id == ID, buffer, size, error);
}

enum nss_status _nss_directory_getpwnam_r(const char *key, struct passwd *out, char *buffer, size_t size, int *error) {
  return _nss_directory_getpwuid_r(strcmp(key, "tester") ? 0 : ID, out, buffer, size, error);
}

enum nss_status _nss_directory_getgrgid_r(gid_t id, struct group *out, char *buffer, size_t size, int *error) {
  static char *members[] = {NULL};
  *out = (struct group){buffer, "x", PRIMARY, members};
  return name(id == PRIMARY, buffer, size, error);
}

enum nss_status _nss_directory_getgrnam_r(const char *key, struct group *out, char *buffer, size_t size, int *error) {
  return _nss_directory_getgrgid_r(strcmp(key, "tester") ? 0 : PRIMARY, out, buffer, size, error);
}

enum nss_status _nss_directory_initgroups_dyn(const char *user, gid_t primary, long *used, long *size, gid_t **groups, long limit, int *error) {
  if (strcmp(user, "tester")) return NSS_STATUS_NOTFOUND;
  *size = *used + GROUPS;
  *groups = realloc(*groups, *size * sizeof(gid_t));
  for (int i = 0; i < GROUPS; i++) (*groups)[(*used)++] = FIRST_GROUP + i;
  return NSS_STATUS_SUCCESS;
}
