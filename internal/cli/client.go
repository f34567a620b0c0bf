package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"strings"

	"github.com/google/uuid"

	"github.com/souk402/souk/internal/platform/apiclient"
	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/sdk/httpclient"
)

// clientFlags are shared by the commands that talk to a running service.
type clientFlags struct {
	URL string `env:"SOUK_URL" default:"http://127.0.0.1:8080" help:"The Souk service."`

	outputFlags `embed:""`
}

// Validate is called by kong.
func (f clientFlags) Validate() error {
	if err := f.service().Check(); err != nil {
		return setting.Errorf("--url or SOUK_URL", "%w", err)
	}
	return nil
}

func (f clientFlags) service() apiclient.Service { return apiclient.Service(f.URL) }

// A listingID is typed as itself, or as the address of the listing's page.
type listingID struct{ id uuid.UUID }

// UnmarshalText implements encoding.TextUnmarshaler.
func (l *listingID) UnmarshalText(text []byte) error {
	address, err := url.Parse(strings.TrimSpace(string(text)))
	if err == nil {
		l.id, err = uuid.Parse(path.Base(address.Path))
	}
	if err != nil {
		return errors.New("that is not a listing's id; `souk search` and `souk check URL` show ids")
	}
	return nil
}

// download copies an answer of any length.
func download(ctx context.Context, api httpclient.API, path string, to io.Writer) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, api.URL+path, nil)
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+api.Bearer)
	response, err := httpclient.New(httpclient.Options{}).Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		refusal, _ := io.ReadAll(io.LimitReader(response.Body, 1<<16))
		return httpclient.ReadError(response.StatusCode, response.Header, refusal)
	}
	if _, err := io.Copy(to, response.Body); err != nil {
		return fmt.Errorf("the export is incomplete: %w", err)
	}
	return nil
}
