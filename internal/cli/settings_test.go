package cli

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/internal/app"
	"github.com/souk402/souk/internal/platform/setting"
)

func TestSecretsComeFromFilesAsPeopleSaveThem(t *testing.T) {
	for name, content := range map[string]string{
		"plain": "key", "echo": "key\n", "quoted": "\"key\"\n", "Notepad": "\ufeffkey\r\n", "PowerShell": "\xff\xfek\x00e\x00y\x00\r\x00\n\x00",
	} {
		t.Run(name, func(t *testing.T) {
			path := t.TempDir() + "/secret"
			if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
				t.Fatal(err)
			}
			t.Setenv("DATABASE_URL", " ")
			t.Setenv("DATABASE_URL_FILE", path)
			var settings app.Storage
			if _, err := parse(&settings, nil); err != nil || settings.DatabaseURL != "key" {
				t.Errorf("read %q (%v)", settings.DatabaseURL, err)
			}
			t.Setenv("DATABASE_URL", "another")
			if _, err := parse(&settings, nil); err == nil {
				t.Error("accepted both the variable and its file")
			}
		})
	}
}

func TestVariablesAreReadAsPeopleTypeThem(t *testing.T) {
	t.Setenv("PORT", `"9000"`)
	t.Setenv("HOST", "'::1'\r")
	t.Setenv("ROLES", "facilitator, worker,")
	var got app.Server
	if _, err := parse(&got, nil); err != nil || got.Port != 9000 || got.Host != "::1" || !slices.Equal(got.Roles, []string{"facilitator", "worker"}) {
		t.Errorf("read %+v (%v)", got, err)
	}
}

func TestASecretGivenAsItsFileIsNotRepeated(t *testing.T) {
	t.Setenv("DATABASE_URL", "")
	t.Setenv("DATABASE_URL_FILE", "postgres://souk:hunter2@db/souk")
	_, err := parse(new(app.Storage), nil)
	if err == nil || strings.Contains(err.Error(), "hunter2") || !strings.Contains(err.Error(), "DATABASE_URL") {
		t.Errorf("got %v", err)
	}
}

func TestAWrongKeyIsExplained(t *testing.T) {
	key := keypair.MustRandom()
	for text, want := range map[string]string{
		"":                            "set it",
		key.Address():                 "address",
		"/etc/souk/sponsor":           "KEY_FILE",
		"S" + strings.Repeat("A", 55): "mistyped",
		"KEY=" + key.Seed():           "nothing around",
	} {
		if _, err := setting.Secret(text).Keypair("KEY"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want a message with %q", text, err, want)
		}
	}
	if got, err := setting.Secret(key.Seed()).Keypair("KEY"); err != nil || !got.Equal(key) {
		t.Errorf("a good key gave %v", err)
	}
}
