package kubeconfig

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/textfile"
)

// IgnoredKeys returns the keys that client-go passes over in any part of a file, which need not have a context.
func IgnoredKeys(path string) ([]status.Mistake, error) {
	f := &File{Path: path}
	_, err := f.parse()
	return f.ignoredKeys(), err
}

func (f *File) ignoredKeys() (mistakes []status.Mistake) {
	for _, key := range f.ignored {
		mistakes = append(mistakes, f.mistake(key.Key, key.Problem, key.Cure))
	}
	return mistakes
}

func (f *File) mistake(key, problem, cure string) status.Mistake {
	return status.Mistake{Source: "kubeconfig " + f.Path, Key: key, Problem: problem, Cure: cure}
}

// uses reports whether what lies in an entry, or outside all entries, bears on the context.
func (f *File) uses(entry string) bool {
	return slices.Contains([]string{
		"", entryPath("contexts", f.Context), entryPath("clusters", f.clusterName), entryPath("users", f.userName),
	}, entry)
}

// Mistakes returns what does not work as written in the context, and is yet no reason to refuse the file. A misspelt
// key is not read as meant, because the client that shares the file would not read it either.
func (f *File) Mistakes() []status.Mistake {
	mistakes := f.ignoredKeys()
	cluster, user := entryPath("clusters", f.clusterName)+".", entryPath("users", f.userName)+"."
	for _, file := range []struct {
		entry, key, path string
		inline           []byte
	}{
		{cluster, "certificate-authority", f.Cluster.CertificateAuthority, f.Cluster.CertificateAuthorityData},
		{user, "client-certificate", f.User.ClientCertificate, f.User.ClientCertificateData},
		{user, "client-key", f.User.ClientKey, f.User.ClientKeyData},
		{user, "tokenFile", f.User.TokenFile, nil},
	} {
		// kubelet keeps its certificate and its key in one file.
		if file.path == "" || file.key == "client-key" && file.path == f.User.ClientCertificate && file.inline == nil {
			continue
		}
		if problem, cure := mistakeInPath(file.key, file.path, file.inline); problem != "" {
			mistakes = append(mistakes, f.mistake(file.entry+file.key, f.withoutSecrets(problem), cure))
		}
	}
	if c := f.Cluster; c.InsecureSkipTLSVerify && (c.CertificateAuthority != "" || c.CertificateAuthorityData != nil) {
		mistakes = append(mistakes, f.mistake(cluster+"insecure-skip-tls-verify",
			"it is true, so the certificate-authority is ignored", "remove one"))
	}
	return mistakes
}

func mistakeInPath(key, path string, inline []byte) (problem, cure string) {
	if len(inline) > 0 {
		return fmt.Sprintf("%q is ignored, since %s-data is set", path, key), "remove one"
	}
	content, err := textfile.Read(path)
	failure, failed := errors.AsType[*fs.PathError](err)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Sprintf("%q does not exist", path),
			"correct the path; if the file has yet to be written, as on a node that is joining, it is used once it is"
	case failed:
		return fmt.Sprintf("%q cannot be read: %v", path, failure.Err), "give the path of a readable file"
	case strings.TrimSpace(string(content)) == "":
		return fmt.Sprintf("%q is empty", path), "correct the path, or fill the file"
	}
	return "", ""
}

// UnusedCredentials returns what the user has that Holdfast leaves out of its own requests.
func (f *File) UnusedCredentials() (mistakes []status.Mistake) {
	u, user := f.User, entryPath("users", f.userName)+"."
	if u.Impersonate != "" {
		mistakes = append(mistakes, f.mistake(user+"as",
			fmt.Sprintf("Holdfast does not impersonate %q, and stores nothing for a client that does", u.Impersonate),
			"give that user's own credential"))
	}
	if u.ClientCertificate+u.Token+u.TokenFile != "" || u.ClientCertificateData != nil || u.Exec != nil {
		return mistakes
	}
	const cure = "give a client certificate, a token or an exec plugin"
	if u.AuthProvider != nil {
		mistakes = append(mistakes, f.mistake(user+"auth-provider",
			fmt.Sprintf("Holdfast does not run %q, so its own requests are anonymous", u.AuthProvider.Name), cure))
	}
	if u.Username != "" {
		mistakes = append(mistakes, f.mistake(user+"username",
			fmt.Sprintf("Holdfast does not send the password of %q, so its own requests are anonymous", u.Username), cure))
	}
	return mistakes
}
